//! Gives memory back to the system.

/// glibc keeps what a large render freed unless it is asked for it.
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the read-only pages of the program and its libraries. Those that are used again come back from the page
/// cache, and the rest, such as relocations and OpenSSL's set-up, were needed only to start.
pub fn release_startup_pages() {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" fn release(info: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
            // SAFETY: the loader describes an object that is mapped. Its segments that cannot be written are as they
            // are in the file, and only the pages that lie wholly within one are dropped.
            unsafe {
                let (info, page) = (&*info, libc::sysconf(libc::_SC_PAGESIZE) as usize);
                for segment in std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) {
                    let start = (info.dlpi_addr + segment.p_vaddr) as usize;
                    let (first, end) =
                        (start.next_multiple_of(page), (start + segment.p_filesz as usize) / page * page);
                    if segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0 && first < end {
                        libc::madvise(first as *mut libc::c_void, end - first, libc::MADV_DONTNEED);
                    }
                }
            }
            0
        }
        // SAFETY: the callback keeps nothing, and does not unwind.
        unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
    }
}
