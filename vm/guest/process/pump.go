package process

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/vm/guest/output"
)

const (
	readBytes = 32 << 10
	// terminalSlack is what a terminal may hold beyond what it reports as readable.
	terminalSlack = 128 << 10
)

// A buffer is taken only while there is output, so that silent processes hold none.
var readBuffers = sync.Pool{New: func() any { return new([readBytes]byte) }}

var longAgo = time.Unix(1, 0)

// pump copies one of a process's outputs to its log.
type pump struct {
	file     *os.File
	log      *output.Log
	stream   output.Stream
	terminal bool
	drained  chan struct{}
}

func startPump(file *os.File, log *output.Log, stream output.Stream, terminal bool) *pump {
	p := &pump{file: file, log: log, stream: stream, terminal: terminal, drained: make(chan struct{})}
	go p.run()
	return p
}

// drain returns once all that has been written so far is in the log, and
// nothing later will be. The log must be unblocked.
func (p *pump) drain() {
	_ = p.file.SetReadDeadline(longAgo) // fails if the pump has already ended
	<-p.drained
}

func (p *pump) run() {
	raw, _ := p.file.SyscallConn() // fails only for a nil file
	ended := p.copy(raw)
	if !ended {
		_ = p.file.SetReadDeadline(time.Time{})
		_ = raw.Control(p.copyPending)
	}
	close(p.drained)
	// Survivors of the main process may write on. Closing would kill them with SIGPIPE.
	for !ended {
		_, ended = p.await(raw, func([]byte) {})
	}
	p.file.Close()
}

// copy runs until the output ends, which it reports, or until drain interrupts it.
func (p *pump) copy(raw syscall.RawConn) bool {
	for {
		p.log.WaitForRoom()
		if interrupted, ended := p.await(raw, p.keep); interrupted || ended {
			return ended
		}
	}
}

// await waits for some output and passes it to use.
func (p *pump) await(raw syscall.RawConn, use func([]byte)) (interrupted, ended bool) {
	err := raw.Read(func(fd uintptr) bool {
		n, err := read(fd, use)
		if errors.Is(err, unix.EAGAIN) {
			return false
		}
		// A terminal that nobody has open gives EIO. Closing it now would hang up
		// on a main process that has only redirected its files, so wait for drain.
		if p.terminal && errors.Is(err, unix.EIO) && !p.isDrained() {
			return false
		}
		ended = n <= 0
		return true
	})
	interrupted = errors.Is(err, os.ErrDeadlineExceeded)
	return interrupted, ended || err != nil && !interrupted
}

func (p *pump) isDrained() bool {
	select {
	case <-p.drained:
		return true
	default:
		return false
	}
}

// copyPending copies what is buffered now, and stops even if a survivor keeps writing.
func (p *pump) copyPending(fd uintptr) {
	left, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ) // 0 on failure
	if p.terminal {
		left += terminalSlack
	}
	for left > 0 {
		n, _ := read(fd, p.keep)
		if n <= 0 {
			return
		}
		left -= n
	}
}

func (p *pump) keep(data []byte) { p.log.Append(p.stream, data) }

func read(fd uintptr, use func([]byte)) (int, error) {
	buffer := readBuffers.Get().(*[readBytes]byte)
	defer readBuffers.Put(buffer)
	for {
		n, err := unix.Read(int(fd), buffer[:])
		if n > 0 {
			use(buffer[:n])
		}
		if !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
