package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Bridge is the name of a Network's switch inside its namespace.
const Bridge = "lab0"

// Network is a switch in a network namespace of its own, with no way out. The
// namespace has no name, so it goes with the last process that uses it.
type Network struct{ namespace *os.File }

// NewNetwork makes a network in which the host has the given addresses, such
// as "10.77.0.1/24". It needs none for guests to reach each other.
func NewNetwork(ctx context.Context, addresses ...string) (*Network, error) {
	if err := Check(); err != nil {
		return nil, err
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return nil, &MissingError{"/dev/net/tun"}
	}
	n := &Network{}
	err := onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return &MissingError{"network namespaces: " + err.Error()}
		}
		n.namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	// Without an address of its own, a bridge borrows one from a passing port.
	err = n.ip(ctx, append([]string{
		"link set lo up",
		"link add " + Bridge + " address 02:00:00:00:00:01 type bridge mcast_snooping 0",
	}, linkUp(Bridge, addresses)...)...)
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Close lets go of the namespace.
func (n *Network) Close() error { return n.namespace.Close() }

// Path names the namespace for nsenter, while this process lives.
func (n *Network) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.namespace.Fd())
}

// Command prepares a host program to run in the network. See also StartChild.
func (n *Network) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + n.Path(), "--", name}, args...)...)
}

// Do calls f in the network. Sockets that f opens stay there; goroutines that
// it starts are outside.
func (n *Network) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := unix.Setns(int(n.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the lab's network: %w", err)
		}
		return f()
	})
}

// DialContext connects from the host to an IP address and port in the network.
func (n *Network) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A name would be resolved, and perhaps dialled, by goroutines outside.
	if ip, _, _ := net.SplitHostPort(address); net.ParseIP(ip) == nil {
		return nil, fmt.Errorf("dial %s: the lab's network has no names, give an IP address and port", address)
	}
	err = n.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// onSpareThread lets f change its thread's network namespace.
func onSpareThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err == nil {
			defer home.Close()
			err = f()
			// A thread that cannot go home stays locked, and so ends here.
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}
		result <- err
	}()
	return <-result
}

func (n *Network) ip(ctx context.Context, commands ...string) error {
	cmd := n.Command(ctx, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w\n%s", commands, err, out)
	}
	return nil
}

// linkUp returns the ip commands that give a device its addresses.
func linkUp(device string, addresses []string) []string {
	commands := []string{"link set " + device + " up"}
	for _, address := range addresses {
		command := "address add " + address + " dev " + device
		if strings.Contains(address, ":") {
			command += " nodad" // usable at once
		}
		commands = append(commands, command)
	}
	return commands
}

// newTap adds a port to the switch, which lasts while the file is open.
func (n *Network) newTap(ctx context.Context) (*os.File, string, error) {
	request, err := unix.NewIfreq("tap%d")
	if err != nil {
		return nil, "", err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	var fd int
	err = n.Do(func() (err error) {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, "", fmt.Errorf("open /dev/net/tun: %w", err)
	}
	tap := os.NewFile(uintptr(fd), "tap")
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err == nil {
		err = n.ip(ctx, "link set "+request.Name()+" master "+Bridge+" up")
	}
	if err != nil {
		tap.Close()
		return nil, "", fmt.Errorf("make a tap: %w", err)
	}
	return tap, request.Name(), nil
}
