package faults

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	launcherWord = "launch-under-supervisor"
	// Without the second flag a signal would make one call look like two.
	filterFlags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
)

// Launch belongs at the top of TestMain. In the copy of the test binary that
// Exec starts, it puts the filter on and becomes the program.
func Launch() {
	if len(os.Args) < 4 || os.Args[1] != launcherWord {
		return
	}
	fmt.Fprintln(os.Stderr, "launch under the supervisor:", launch(os.Args[2], os.Args[3:]))
	os.Exit(1)
}

func launch(mailbox string, argv []string) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	runtime.LockOSThread() // a filter belongs to a thread
	code := filter()
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, filterFlags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if err := unix.Sendmsg(socket, []byte(strconv.Itoa(os.Getpid())), unix.UnixRights(int(listener)), &unix.SockaddrUnix{Name: mailbox}, 0); err != nil {
		return err
	}
	return unix.Exec(argv[0], argv, os.Environ())
}

func receive(inbox int) (pid, listener int, err error) {
	text, control := make([]byte, 16), make([]byte, unix.CmsgSpace(4))
	n, m, _, _, err := unix.Recvmsg(inbox, text, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:m])
	if err != nil || len(messages) == 0 {
		return 0, 0, errors.Join(err, io.EOF)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, 0, err
	}
	pid, err = strconv.Atoi(string(text[:n]))
	return pid, fds[0], err
}

// filter sends the supervisor the calls that may be steps.
func filter() []unix.SockFilter {
	const numberAt, thirdArgumentAt = 0, 32 // in seccomp_data, on a little-endian machine
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	unless := func(test uint16, k uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: skip}
	}
	notify := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}

	code := []unix.SockFilter{
		load(numberAt),
		unless(unix.BPF_JEQ, unix.SYS_OPENAT, 4),
		load(thirdArgumentAt), unless(unix.BPF_JSET, unix.O_CREAT|unix.O_TRUNC, 1), notify, allow,
	}
	for number := range int32(mostCalls) {
		if _, ok := shapeOf(number); ok {
			code = append(code, unless(unix.BPF_JEQ, uint32(number), 1), notify)
		}
	}
	return append(code, allow)
}
