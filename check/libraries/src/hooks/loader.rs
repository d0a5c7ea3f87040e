//! `dlopen` and `dlsym`, through which most clients reach CUDA, often by a path of their own.
//!
//! Both depend on who calls them, so ours jump to the real ones and leave no frame.

use std::arch::naked_asm;
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use greenroom_check::names::{LIBRARIES, Library};

use crate::pointer::In;

/// The C library's function, whose address is kept in `cache`.
fn real(name: &CStr, cache: &AtomicUsize) -> usize {
    if cache.load(Relaxed) == 0 {
        // SAFETY: both are C strings. Every glibc for x86-64 has this version.
        cache.store(
            unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.2.5".as_ptr()) } as usize,
            Relaxed,
        );
    }
    cache.load(Relaxed)
}

fn real_dlsym() -> usize {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    real(c"dlsym", &ADDRESS)
}

/// The real `dlsym`.
pub(crate) fn find(library: *mut c_void, name: &CStr) -> Option<usize> {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
    // SAFETY: that is its signature, and `library` is the loader's or one of its constants.
    let address = unsafe { std::mem::transmute::<usize, Dlsym>(real_dlsym())(library, name.as_ptr()) };
    if address == 0 {
        // SAFETY: it only clears the message, which the program would take for its own.
        unsafe { libc::dlerror() };
    }
    (address != 0).then_some(address)
}

/// The function that a hook of ours stands in front of.
pub(crate) fn next(name: &str, cache: &AtomicUsize) -> usize {
    if cache.load(Relaxed) == 0 {
        let mut bytes = [0; 32];
        // An allocator may make these calls, so this allocates nothing.
        bytes[..name.len()].copy_from_slice(name.as_bytes());
        let name = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
        cache.store(find(libc::RTLD_NEXT, name).unwrap_or(libc::abort as *const () as usize), Relaxed);
    }
    cache.load(Relaxed)
}

/// Comes back in two registers.
#[repr(C)]
struct Redirection {
    value: usize,
    real: usize,
}

/// Our stub in the place of one of NVIDIA's libraries, wherever that is.
extern "C" fn choose_file(path: In<'_, c_char>) -> Redirection {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    static STUBS: LazyLock<Vec<CString>> = LazyLock::new(|| {
        let path = |it: &Library| crate::report::settings().libraries.join(it.soname);
        LIBRARIES.iter().map(|it| CString::new(path(it).as_os_str().as_bytes()).unwrap_or_default()).collect()
    });
    let stub = || {
        let path = path.text().ok()?.to_str().ok()?;
        // A link such as `libcudart.so` may lead to either version.
        let is_link = path.contains('/') && Library::of_file(path.rsplit('/').next()?).is_some();
        let target = is_link.then(|| std::fs::canonicalize(path).ok()).flatten();
        let name = target.as_ref().and_then(|it| it.to_str()).unwrap_or(path).rsplit('/').next()?;
        let soname = Library::of_file(name).or_else(|| Library::of_file(path.rsplit('/').next()?))?.soname;
        Some(STUBS[LIBRARIES.iter().position(|it| it.soname == soname)?].as_ptr() as usize)
    };
    Redirection { value: stub().unwrap_or(path.address() as usize), real: real(c"dlopen", &ADDRESS) }
}

/// Our function in the place of one of a compiler's, or 0.
extern "C" fn choose_symbol(library: *mut c_void, name: In<'_, c_char>) -> Redirection {
    let ours = name.text().ok().and_then(|name| super::compilers::replacement(library, name));
    Redirection { value: ours.unwrap_or(0), real: real_dlsym() }
}

// SAFETY: it keeps the stack aligned for the call, and restores the second argument.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn greenroom_hook_dlopen() {
    naked_asm!("push rsi", "call {}", "pop rsi", "mov rdi, rax", "jmp rdx", sym choose_file)
}

// SAFETY: it keeps the stack aligned for the call, and restores both arguments.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn greenroom_hook_dlsym() {
    naked_asm!(
        "push rdi", "push rsi", "push rsi", "call {}", "pop rsi", "pop rsi", "pop rdi",
        "test rax, rax", "jnz 2f", "jmp rdx", "2: ret",
        sym choose_symbol,
    )
}
