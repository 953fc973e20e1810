package process

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"paddock/vm/guest/account"
	"paddock/vm/guestpb"
)

// stdio is the two sides of a process's standard files. The agent's ends never
// block a thread; the child's are ordinary blocking descriptors.
type stdio struct {
	child   [3]int
	owned   []int      // the child's ends that were opened for it
	input   *os.File   // nil if stdin is /dev/null
	outputs []*os.File // by output.Stream; a terminal has one, which is also the input
}

func openStdio(req *guestpb.StartRequest, user account.User, devNull int) (*stdio, error) {
	s := &stdio{child: [3]int{devNull}}
	var err error
	if req.GetPty() != nil {
		err = s.openTerminal(req.GetPty(), user)
	} else {
		err = s.openPipes(len(req.GetStdin()) > 0 || req.GetKeepStdinOpen())
	}
	if err != nil {
		s.closeChild()
		s.closeAgent()
		return nil, fmt.Errorf("opening the process's standard files: %w", err)
	}
	return s, nil
}

func (s *stdio) openPipes(withInput bool) (err error) {
	if withInput {
		if s.input, err = s.openPipe(0); err != nil {
			return err
		}
	}
	for fd := 1; fd <= 2; fd++ {
		file, err := s.openPipe(fd)
		if err != nil {
			return err
		}
		s.outputs = append(s.outputs, file)
	}
	return nil
}

// openPipe connects one of the child's descriptors, and returns the agent's end.
func (s *stdio) openPipe(fd int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	ours, theirs := ends[0], ends[1]
	if fd == 0 {
		ours, theirs = theirs, ours
	}
	s.child[fd], s.owned = theirs, append(s.owned, theirs)
	_, err := unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK)
	// The mode lets the process open /dev/stdout and the like, whoever it becomes.
	if err := errors.Join(err, unix.Fchmod(theirs, 0o666)); err != nil {
		unix.Close(ours)
		return nil, err
	}
	return os.NewFile(uintptr(ours), "pipe"), nil
}

func (s *stdio) openTerminal(size *guestpb.PtySize, user account.User) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.input = os.NewFile(uintptr(master), "terminal")
	s.outputs = []*os.File{s.input}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return errno
	}
	fd := int(peer)
	s.child, s.owned = [3]int{fd, fd, fd}, []int{fd}
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return errors.Join(unix.IoctlSetTermios(fd, unix.TCSETS, modes), unix.Fchown(fd, int(user.UID), -1), resize(s.input, size))
}

func resize(terminal *os.File, size *guestpb.PtySize) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.GetCols()), Row: uint16(size.GetRows())})
	})
	return errors.Join(controlErr, err)
}

func (s *stdio) closeChild() {
	for _, fd := range s.owned {
		unix.Close(fd)
	}
}

func (s *stdio) closeAgent() {
	if s.input != nil {
		s.input.Close()
	}
	for _, file := range s.outputs {
		file.Close()
	}
}
