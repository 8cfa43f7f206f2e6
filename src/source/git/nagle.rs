//! libgit2 writes a request's head and body apart, with Nagle's algorithm on. The body then waits for the
//! server's delayed acknowledgement, which adds 40 ms to each round of a fetch.

/// libgit2 offers neither the option nor its socket, so this covers every TCP socket of the process.
pub fn send_without_delay() {
    let names = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let on: libc::c_int = 1;
    for descriptor in names.filter_map(|name| name.to_str()?.parse().ok()) {
        let size = size_of_val(&on) as libc::socklen_t;
        // SAFETY: it reads only `on`. On anything but an open TCP socket it fails and changes nothing.
        unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&raw const on).cast(), size) };
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_connection_that_another_library_opened_stops_waiting() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let connection = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        connection.set_nodelay(false).unwrap();
        super::send_without_delay();
        assert!(connection.nodelay().unwrap());
    }
}
