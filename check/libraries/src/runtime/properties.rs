//! `cudaDeviceProp`, whose layout differs between CUDA 12 and 13.

use super::Version;
use crate::driver;
use crate::pointer::{In, Out, result_of};
use crate::status::{Result, Status};

/// The struct's size in each version.
const SIZES: [usize; 2] = [1032, 1008];
const NAME_LEN: usize = 256;
const UUID: usize = 256;
const TOTAL_MEMORY: usize = 288;
const ABSENT: usize = usize::MAX;

/// For each field: its offset in each version, the size of an element, and the attribute in each element.
#[rustfmt::skip]
const FIELDS: &[([usize; 2], usize, &[u32])] = &[
    ([296, 296], 8, &[8]), // sharedMemPerBlock
    ([304, 304], 4, &[12]), // regsPerBlock
    ([308, 308], 4, &[10]), // warpSize
    ([312, 312], 8, &[11]), // memPitch
    ([320, 320], 4, &[1]), // maxThreadsPerBlock
    ([324, 324], 4, &[2, 3, 4]), // maxThreadsDim
    ([336, 336], 4, &[5, 6, 7]), // maxGridSize
    ([348, ABSENT], 4, &[13]), // clockRate
    ([352, 352], 8, &[9]), // totalConstMem
    ([360, 360], 4, &[75]), // major
    ([364, 364], 4, &[76]), // minor
    ([368, 368], 8, &[14]), // textureAlignment
    ([376, 376], 8, &[51]), // texturePitchAlignment
    ([384, ABSENT], 4, &[15]), // deviceOverlap
    ([388, 384], 4, &[16]), // multiProcessorCount
    ([392, ABSENT], 4, &[17]), // kernelExecTimeoutEnabled
    ([396, 388], 4, &[18]), // integrated
    ([400, 392], 4, &[19]), // canMapHostMemory
    ([404, ABSENT], 4, &[20]), // computeMode
    ([408, 396], 4, &[21]), // maxTexture1D
    ([412, 400], 4, &[77]), // maxTexture1DMipmap
    ([416, ABSENT], 4, &[69]), // maxTexture1DLinear
    ([420, 404], 4, &[22, 23]), // maxTexture2D
    ([428, 412], 4, &[73, 74]), // maxTexture2DMipmap
    ([436, 420], 4, &[70, 71, 72]), // maxTexture2DLinear
    ([448, 432], 4, &[45, 46]), // maxTexture2DGather
    ([456, 440], 4, &[24, 25, 26]), // maxTexture3D
    ([468, 452], 4, &[47, 48, 49]), // maxTexture3DAlt
    ([480, 464], 4, &[52]), // maxTextureCubemap
    ([484, 468], 4, &[42, 43]), // maxTexture1DLayered
    ([492, 476], 4, &[27, 28, 29]), // maxTexture2DLayered
    ([504, 488], 4, &[53, 54]), // maxTextureCubemapLayered
    ([512, 496], 4, &[55]), // maxSurface1D
    ([516, 500], 4, &[56, 57]), // maxSurface2D
    ([524, 508], 4, &[58, 59, 60]), // maxSurface3D
    ([536, 520], 4, &[61, 62]), // maxSurface1DLayered
    ([544, 528], 4, &[63, 64, 65]), // maxSurface2DLayered
    ([556, 540], 4, &[66]), // maxSurfaceCubemap
    ([560, 544], 4, &[67, 68]), // maxSurfaceCubemapLayered
    ([568, 552], 8, &[30]), // surfaceAlignment
    ([576, 560], 4, &[31]), // concurrentKernels
    ([580, 564], 4, &[32]), // ECCEnabled
    ([584, 568], 4, &[33]), // pciBusID
    ([588, 572], 4, &[34]), // pciDeviceID
    ([592, 576], 4, &[50]), // pciDomainID
    ([596, 580], 4, &[35]), // tccDriver
    ([600, 584], 4, &[40]), // asyncEngineCount
    ([604, 588], 4, &[41]), // unifiedAddressing
    ([608, ABSENT], 4, &[36]), // memoryClockRate
    ([612, 592], 4, &[37]), // memoryBusWidth
    ([616, 596], 4, &[38]), // l2CacheSize
    ([620, 600], 4, &[108]), // persistingL2CacheMaxSize
    ([624, 604], 4, &[39]), // maxThreadsPerMultiProcessor
    ([628, 608], 4, &[78]), // streamPrioritiesSupported
    ([632, 612], 4, &[79]), // globalL1CacheSupported
    ([636, 616], 4, &[80]), // localL1CacheSupported
    ([640, 624], 8, &[81]), // sharedMemPerMultiprocessor
    ([648, 632], 4, &[82]), // regsPerMultiprocessor
    ([652, 636], 4, &[83]), // managedMemory
    ([656, 640], 4, &[84]), // isMultiGpuBoard
    ([660, 644], 4, &[85]), // multiGpuBoardGroupID
    ([664, 648], 4, &[86]), // hostNativeAtomicSupported
    ([668, ABSENT], 4, &[87]), // singleToDoublePrecisionPerfRatio
    ([672, 652], 4, &[88]), // pageableMemoryAccess
    ([676, 656], 4, &[89]), // concurrentManagedAccess
    ([680, 660], 4, &[90]), // computePreemptionSupported
    ([684, 664], 4, &[91]), // canUseHostPointerForRegisteredMem
    ([688, 668], 4, &[95]), // cooperativeLaunch
    ([692, ABSENT], 4, &[96]), // cooperativeMultiDeviceLaunch
    ([696, 672], 8, &[97]), // sharedMemPerBlockOptin
    ([704, 680], 4, &[100]), // pageableMemoryAccessUsesHostPageTables
    ([708, 684], 4, &[101]), // directManagedMemAccessFromHost
    ([712, 688], 4, &[106]), // maxBlocksPerMultiProcessor
    ([716, 692], 4, &[109]), // accessPolicyMaxWindowSize
    ([720, 696], 8, &[111]), // reservedSharedMemPerBlock
    ([728, 704], 4, &[99]), // hostRegisterSupported
    ([732, 708], 4, &[112]), // sparseCudaArraySupported
    ([736, 712], 4, &[113]), // hostRegisterReadOnlySupported
    ([740, 716], 4, &[114]), // timelineSemaphoreInteropSupported
    ([744, 720], 4, &[115]), // memoryPoolsSupported
    ([748, 724], 4, &[116]), // gpuDirectRDMASupported
    ([752, 728], 4, &[117]), // gpuDirectRDMAFlushWritesOptions
    ([756, 732], 4, &[118]), // gpuDirectRDMAWritesOrdering
    ([760, 736], 4, &[119]), // memoryPoolSupportedHandleTypes
    ([764, 740], 4, &[121]), // deferredMappingCudaArraySupported
    ([768, 744], 4, &[125]), // ipcEventSupported
    ([772, 748], 4, &[120]), // clusterLaunch
    ([776, 752], 4, &[129]), // unifiedFunctionPointers
    ([ABSENT, 756], 4, &[130]), // deviceNumaConfig
    ([ABSENT, 760], 4, &[131]), // deviceNumaId
    ([ABSENT, 764], 4, &[133]), // mpsEnabled
    ([ABSENT, 768], 4, &[134]), // hostNumaId
    ([ABSENT, 772], 4, &[139]), // gpuPciDeviceID
    ([ABSENT, 776], 4, &[140]), // gpuPciSubsystemID
    ([ABSENT, 780], 4, &[143]), // hostNumaMultinodeIpcSupported
];

fn properties(out: Out<'_, u8>, device: i32, version: Version) -> Result {
    Status::INVALID_VALUE.unless(!out.is_null())?;
    super::device::check_ordinal(device)?;
    let mut bytes = vec![0_u8; SIZES[version as usize]];
    let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
    let mut name = [0_u8; NAME_LEN];
    driver::cuDeviceGetName(Out::from(&mut name).cast(), NAME_LEN as _, device)?;
    put(0, &name);
    put(UUID, &result_of::<[u8; 16]>(|uuid| driver::cuDeviceGetUuid_v2(uuid.cast(), device))?);
    put(TOTAL_MEMORY, &result_of(|total| driver::cuDeviceTotalMem_v2(total, device))?.to_le_bytes());
    for &(offsets, size, attributes) in FIELDS.iter().filter(|field| field.0[version as usize] != ABSENT) {
        for (index, &attribute) in attributes.iter().enumerate() {
            let value = result_of(|value| driver::cuDeviceGetAttribute(value, attribute, device))?;
            put(offsets[version as usize] + index * size, &i64::from(value).to_le_bytes()[..size]);
        }
    }
    bytes.iter().enumerate().try_for_each(|(at, &byte)| out.set_at(at, byte))
}

exports! {
    Result => u32, super::finish;

    fn cudaGetDeviceProperties(out: Out<'_, u8>, device: i32) {
        properties(out, device, Version::V13)
    }

    fn cudaGetDeviceProperties_12(out: Out<'_, u8>, device: i32) {
        properties(out, device, Version::V12)
    }

    fn cudaGetDeviceProperties_v2(out: Out<'_, u8>, device: i32) {
        properties(out, device, Version::V12)
    }

    /// The devices are all alike, so the first is as near as any.
    fn cudaChooseDevice(device: Out<'_, i32>, wanted: In<'_, u8>) {
        Status::INVALID_VALUE.unless(!wanted.is_null())?;
        super::device::check_ordinal(0)?;
        device.set(0)
    }
}
