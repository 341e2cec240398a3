//! A TLS session that behaves like the socket under it, which replication's promises rest on:
//!
//! - **Bytes count as written only once the kernel has them.** After `WouldBlock`, the same bytes must be offered again.
//! - **Reading never writes.** A replica that sent a single byte on its data link could lose what a killed primary left.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use rustls::Connection;

#[derive(Debug)]
pub(super) struct Session {
    connection: Connection,
    /// Bytes that are encrypted already, and that the caller has not been told of.
    in_flight: usize,
}

impl Session {
    pub fn new(connection: impl Into<Connection>) -> Self {
        Self { connection: connection.into(), in_flight: 0 }
    }

    /// After `WouldBlock` it may be called again.
    pub fn shake_hands(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        while self.connection.is_handshaking() || self.connection.wants_write() {
            self.connection.complete_io(socket)?;
        }
        Ok(())
    }

    pub fn read(&mut self, socket: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Every protocol here knows where its messages end, so a missing goodbye hides nothing.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            }
            self.connection.read_tls(socket)?;
            self.connection.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        }
    }

    pub fn write(&mut self, socket: &mut impl Write, pieces: &[IoSlice]) -> io::Result<usize> {
        if self.in_flight == 0 {
            self.flush(socket)?;
            self.in_flight = self.connection.writer().write_vectored(pieces)?;
        }
        self.flush(socket)?;
        let written = self.in_flight.min(pieces.iter().map(|piece| piece.len()).sum());
        self.in_flight -= written;
        Ok(written)
    }

    pub fn say_goodbye(&mut self, socket: &mut impl Write) -> io::Result<()> {
        self.connection.send_close_notify();
        self.flush(socket)
    }

    fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}
