//go:build lab

package power

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/cleanslate-csi/cleanslate/internal/scratch"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const (
	guestSocket = "/run/csi.sock"
	dataSize    = 256 * rig.KiB
)

// machine is a guest whose one disk holds the pool and the driver's state.
type machine struct {
	*rig.Client
	t      *testing.T
	guest  *lab.Guest
	binary string
	log    lab.Buffer
	// The host looks at a copy, so that the guest finds the disk as the cut left it.
	disk, copy *scratch.Disk
}

func newMachine(t *testing.T) *machine {
	lab.Require(t, lab.Check("mkfs.ext4"))
	o := scratch.Options{FSType: "ext4", Size: 512 * rig.MiB, Mkfs: []string{"-b", "4096", "-E", "lazy_itable_init=0"}}
	m := &machine{t: t, binary: rig.Binary(t), disk: scratch.NewDisk(t, o), copy: scratch.NewDisk(t, o)}
	m.disk.Unmount()
	m.copy.Unmount()
	var err error
	m.guest, err = lab.Boot(rig.Context(t), lab.Config{MemoryMiB: 512, Disks: []lab.Disk{{Path: m.disk.Image}}})
	lab.Require(t, err)
	t.Cleanup(func() {
		m.guest.Kill()
		if log := m.log.String(); t.Failed() {
			t.Logf("the end of the driver's log:\n%s", log[max(0, len(log)-8000):])
		}
	})
	socket := filepath.Join(rig.TempDir(t), "csi.sock")
	forward, err := m.guest.Forward(socket, guestSocket)
	rig.Check(t, err)
	m.Client, err = rig.Dial(socket)
	rig.Check(t, err)
	t.Cleanup(func() { _, _ = m.Close(), forward.Close() })
	m.startDriver()
	return m
}

func (m *machine) boot() {
	rig.Check(m.t, m.guest.Start(rig.Context(m.t)))
	m.startDriver()
}

func (m *machine) startDriver() {
	driver := m.guest.Command(m.t.Context(), "sh", "-ec", `
		modprobe -a loop ext4
		mount -t ext4 /dev/vda /mnt
		exec "$0" serve --endpoint "unix://$1" --node-id a --state-dir /mnt/state --pool-dir /mnt/pool`, m.binary, guestSocket)
	driver.Stdout, driver.Stderr = &m.log, &m.log
	rig.Check(m.t, driver.Start())
	ctx := rig.Context(m.t)
	rig.Eventually(m.t, "the driver answers", func() bool {
		select {
		case <-driver.Done():
			m.t.Fatalf("the driver does not start: %v", driver.Wait())
		default:
		}
		m.Conn.ResetConnectBackoff()
		_, err := m.Identity.Probe(ctx, &csi.ProbeRequest{})
		return err == nil
	})
}

// inspect shows the pool of a guest that is off, as its next boot will find it.
func (m *machine) inspect(look func(rig.Pool)) {
	scratch.Run(m.t, "cp", "--sparse=always", m.disk.Image, m.copy.Image)
	m.copy.Mount()
	defer m.copy.Unmount()
	look(rig.Pool(filepath.Join(m.copy.Dir, "pool")))
}

// write puts data into a published volume, and syncs nothing but that.
func (m *machine) write(ctx context.Context, v rig.Volume, target string, c audit.Canary) error {
	cmd := m.guest.Command(ctx, "sh", "-ec", `split -b 64k - "$0"; exec sync "$0"*`, target+"/"+string(c))
	if v.Kind.Raw {
		cmd = m.guest.Command(ctx, "dd", "of="+target, "bs=1M", "conv=fsync")
	}
	cmd.Stdin = bytes.NewReader(c.Bytes(dataSize))
	_, err := cmd.Output()
	return err
}

// verify reads a volume as a new pod would.
func (m *machine) verify(ctx context.Context, v rig.Volume, c audit.Canary) error {
	target := "/run/reader-" + v.Name
	if err := m.Publish(ctx, v, target); err != nil {
		return err
	}
	cmd := m.guest.Command(ctx, "sh", "-ec", `exec cat "$0"*`, target+"/"+string(c))
	if v.Kind.Raw {
		cmd = m.guest.Command(ctx, "head", "-c", fmt.Sprint(dataSize), target)
	}
	data, err := cmd.Output()
	if err != nil {
		return err
	}
	if !bytes.Equal(data, c.Bytes(dataSize)) {
		m.t.Errorf("%s volume %s has lost data that was synced", v.Kind.Name, v.ID)
	}
	return m.Unpublish(ctx, v, target)
}
