//! The driver's own pinned memory, called directly so that hostalloc adds nothing to its time.

use libloading::Library;

const PORTABLE: u32 = 1;

pub struct Cuda {
    host_alloc: unsafe extern "C" fn(*mut *mut u8, usize, u32) -> i32,
    free_host: unsafe extern "C" fn(*mut u8) -> i32,
    memcpy: unsafe extern "C" fn(*mut u8, *const u8, usize) -> i32,
    synchronize: unsafe extern "C" fn() -> i32,
    _library: Library,
}

pub struct DriverMemory<'a> {
    cuda: &'a Cuda,
    pub start: *mut u8,
}

impl Cuda {
    pub fn load() -> Self {
        let name = if cfg!(windows) {
            "nvcuda.dll"
        } else {
            "libcuda.so.1"
        };
        // SAFETY: the types are those of cuda.h, and the library lives as long as its functions.
        unsafe {
            let library = Library::new(name).unwrap();
            Self {
                host_alloc: *library.get("cuMemHostAlloc").unwrap(),
                free_host: *library.get("cuMemFreeHost").unwrap(),
                memcpy: *library.get("cuMemcpy").unwrap(),
                synchronize: *library.get("cuCtxSynchronize").unwrap(),
                _library: library,
            }
        }
    }

    pub fn allocate_pinned(&self, bytes: usize) -> DriverMemory<'_> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the output is a live local.
        let status = unsafe { (self.host_alloc)(&mut start, bytes, PORTABLE) };
        assert_eq!(status, 0);
        DriverMemory { cuda: self, start }
    }

    /// # Safety
    /// Both addresses have `bytes` that nothing else uses.
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        let statuses = unsafe { [(self.memcpy)(to, from, bytes), (self.synchronize)()] };
        assert_eq!(statuses, [0, 0]);
    }
}

impl Drop for DriverMemory<'_> {
    fn drop(&mut self) {
        // SAFETY: it came from `cuMemHostAlloc`, and every copy has finished.
        unsafe { (self.cuda.free_host)(self.start) };
    }
}
