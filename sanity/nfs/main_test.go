//go:build lab

// Package nfs tries the driver on several nodes at once: an NFS server
// and two clients, each a guest. It speaks only CSI, and checks the outcome on
// the server. Tests that cut a link or stop the server run alone; the others
// run in parallel, each on its own export.
package nfs

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const (
	mib = 1 << 20
	// patience bounds what should happen soon, on a machine that may be busy.
	patience = 3 * time.Minute
	// brief is the deadline of a call that is expected to wait it out.
	brief = 5 * time.Second
)

var (
	machines     *lab.NFSRig
	nodeA, nodeB *lab.Guest
	program      string
)

func TestMain(m *testing.M) {
	if lab.InGuest() {
		lab.Exit(writeBlocks(os.Args[1], os.Args[2], os.Args[3]))
	}
	if err := run(m); err != nil {
		lab.Exit(err)
	}
}

func run(m *testing.M) (err error) {
	if err := lab.Check(); err != nil {
		return err
	}
	if program, err = rig.Build(context.Background()); err != nil {
		return err
	}
	if machines, err = lab.BootNFSRig(context.Background(), lab.RigOptions{NFSOptions: lab.NFSOptions{Kind: lab.ChosenNFS()}}); err != nil {
		return err
	}
	nodeA, nodeB = machines.Clients[0], machines.Clients[1]
	if machines.Server.Kind == lab.Ganesha { // each new export has it read all of them again, which is safe only at rest
		flag.Parse()
		if err := flag.Set("test.parallel", "1"); err != nil {
			return errors.Join(err, machines.Close())
		}
	}
	m.Run()
	return machines.Close()
}

func sh(t *testing.T, g *lab.Guest, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	out, err := g.Shell(ctx, script, args...)
	lab.Require(t, err)
	return out
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// fails checks a call's code, and that its message has all the words.
func fails(t *testing.T, err error, code codes.Code, words ...string) {
	t.Helper()
	if err := mismatch(err, code, words...); err != nil {
		t.Error(err)
	}
}

func mismatch(err error, code codes.Code, words ...string) error {
	ok := status.Code(err) == code
	for _, word := range words {
		ok = ok && strings.Contains(status.Convert(err).Message(), word)
	}
	if ok {
		return nil
	}
	return fmt.Errorf("got %s %q, want %s with %q", status.Code(err), status.Convert(err).Message(), code, words)
}

// eventually waits for what the driver or a kernel does by itself.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		} else if time.Since(start) > patience {
			t.Fatalf("%s: %v", what, err)
		}
	}
}

// logServer helps to tell a server that has died or hangs from a fault of the driver.
func logServer(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	state, err := machines.ServerGuest.Shell(ctx, `dmesg | tail -n 10; ss -tn; ps -eLo stat,wchan:20,comm | sort | uniq -c; tail -n 20 /run/ganesha.log || true`)
	t.Logf("the server (%v):\n%s", err, state)
}

// cut takes a guest off the network, until restore or the end of the test.
func cut(t *testing.T, g *lab.Guest) (restore func()) {
	t.Helper()
	lab.Require(t, g.Cut(t.Context()))
	restore = func() { lab.Require(t, g.Restore(context.Background())) }
	t.Cleanup(restore)
	return restore
}

// needKernelServer skips a test on any other server.
func needKernelServer(t *testing.T, why string) {
	t.Helper()
	if machines.Server.Kind != lab.KernelNFS {
		t.Skipf("needs the kernel's NFS server, %s", why)
	}
}
