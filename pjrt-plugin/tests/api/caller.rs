//! A caller that builds each struct from words. Every field that the tests use takes a word of its own.

use std::ptr;

use greenroom_pjrt::{FUNCTION_NAMES, get_api};

pub const INVALID_ARGUMENT: usize = 3;
pub const NOT_FOUND: usize = 5;
pub const FAILED_PRECONDITION: usize = 9;
pub const UNIMPLEMENTED: usize = 12;

pub const S32: usize = 4;
pub const F32: usize = 11;

/// A status code and a message.
pub type Failure = (usize, String);

pub fn at<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).expose_provenance()
}

pub fn at_mut<T: ?Sized>(value: &mut T) -> usize {
    ptr::from_mut(value).expose_provenance()
}

pub fn list<T: Clone>(start: usize, len: usize) -> Vec<T> {
    // SAFETY: the tests pass arrays that the plugin has just given.
    (0..len).map(|index| unsafe { &*ptr::with_exposed_provenance::<T>(start).add(index) }.clone()).collect()
}

pub fn text(start: usize, len: usize) -> String {
    String::from_utf8(list(start, len)).unwrap()
}

/// Calls a function on a struct that has its own header.
pub fn call_on(name: &str, args: usize) -> Result<(), Failure> {
    const FIRST_FUNCTION: usize = 5;
    let slot = FUNCTION_NAMES.iter().position(|known| *known == name).unwrap();
    let table =
        list::<Option<unsafe extern "C" fn(usize) -> usize>>(at(get_api()), FIRST_FUNCTION + slot + 1);
    // SAFETY: the tests fill in the structs as the API says, or make the mistakes that it must refuse.
    take_error(unsafe { table[FIRST_FUNCTION + slot].unwrap()(args) })
}

pub fn take_error(error: usize) -> Result<(), Failure> {
    if error == 0 {
        return Ok(());
    }
    let ([_, start, len], [_, code]) = (ok("Error_Message", [error, 0, 0]), ok("Error_GetCode", [error, 0]));
    let failure = (code, text(start, len));
    ok("Error_Destroy", [error]);
    Err(failure)
}

/// The fields after the call. What lies beyond them must be left alone.
pub fn call<const N: usize>(name: &str, fields: [usize; N]) -> Result<[usize; N], Failure> {
    const BEYOND: [usize; 8] = [0xdead_beef; 8];
    let mut args = [&[8 * (N + 2), 0][..], &fields, &BEYOND].concat();
    let result = call_on(name, at_mut(&mut args[..]));
    assert_eq!(args[N + 2..], BEYOND, "{name} wrote beyond its struct");
    result.map(|()| std::array::from_fn(|index| args[index + 2]))
}

#[track_caller]
pub fn ok<const N: usize>(name: &str, fields: [usize; N]) -> [usize; N] {
    call(name, fields).unwrap()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, Failure>, code: usize, words: &str) {
    let failure = result.unwrap_err();
    assert!(failure.0 == code && failure.1.contains(words), "{failure:?}");
}

pub fn wait(event: usize) -> Result<(), Failure> {
    let result = call("Event_Await", [event]).map(drop);
    ok("Event_Destroy", [event]);
    result
}

pub fn option(name: &str, value: &str) -> [usize; 7] {
    [56, 0, at(name), name.len(), 0, at(value), value.len()]
}

/// A client of two simulated devices.
pub struct Client {
    pub handle: usize,
    pub devices: Vec<usize>,
    /// The first device's own.
    pub memory: usize,
}

impl Client {
    pub fn new() -> Self {
        Self::with(&[], [0; 6]).unwrap()
    }

    /// `store` is the callback and the data of each of get, put and try-get.
    pub fn with(options: &[[usize; 7]], store: [usize; 6]) -> Result<Self, Failure> {
        let options = [&[option("backend", "sim"), option("sim_devices", "2")], options].concat();
        let [get, get_data, put, put_data, try_get, try_data] = store;
        let fields = [at(&options[..]), options.len(), get, get_data, put, put_data, 0, try_get, try_data];
        let handle = call("Client_Create", fields)?[6];
        let [_, start, len] = ok("Client_AddressableDevices", [handle, 0, 0]);
        let devices = list(start, len);
        Ok(Self { handle, memory: ok("Device_DefaultMemory", [devices[0], 0])[1], devices })
    }

    pub fn put(
        &self,
        data: usize,
        kind: usize,
        dims: &[i64],
        strides: &[i64],
        layout: usize,
    ) -> Result<usize, Failure> {
        let (dims, strides) = ([at(dims), dims.len()], [at(strides), strides.len()]);
        let fields = [
            self.handle,
            data,
            kind,
            dims[0],
            dims[1],
            strides[0],
            strides[1],
            0,
            self.devices[0],
            0,
            layout,
            0,
            0,
        ];
        let [.., done, buffer] = call("Client_BufferFromHostBuffer", fields)?;
        wait(done).map(|()| buffer)
    }

    pub fn upload(&self, values: &[i32]) -> usize {
        self.put(at(values), S32, &[values.len() as i64], &[], 0).unwrap()
    }

    pub fn bytes_in_use(&self) -> usize {
        let mut fields = [0; 22];
        fields[0] = self.devices[0];
        ok("Device_MemoryStats", fields)[1]
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        ok("Client_Destroy", [self.handle]);
    }
}

pub fn download<T: Clone + Default>(buffer: usize) -> Result<Vec<T>, Failure> {
    let size = ok("Buffer_ToHostBuffer", [buffer, 0, 0, 0, 0])[3];
    let mut values = vec![T::default(); size / size_of::<T>()];
    wait(call("Buffer_ToHostBuffer", [buffer, 0, at_mut(&mut values[..]), size, 0])?[4]).map(|()| values)
}
