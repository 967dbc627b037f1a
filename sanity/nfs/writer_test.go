//go:build lab

package nfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

// Block number n belongs in slot n % slots. It is its writer's mark over and
// over, then its number, then a checksum.
const (
	blockSize = 4096
	slots     = 64
	syncEvery = 8
	numberAt  = blockSize - 12
	sumAt     = blockSize - 4
)

func fillBlock(block []byte, mark string, number int) {
	for at := 0; at < numberAt; {
		at += copy(block[at:numberAt], mark)
	}
	binary.BigEndian.PutUint64(block[numberAt:], uint64(number))
	binary.BigEndian.PutUint32(block[sumAt:], crc32.ChecksumIEEE(block[:sumAt]))
}

// numberOf gives the number of an intact block that has the mark.
func numberOf(block []byte, mark string) (int, error) {
	number := int(binary.BigEndian.Uint64(block[numberAt:]))
	switch {
	case binary.BigEndian.Uint32(block[sumAt:]) != crc32.ChecksumIEEE(block[:sumAt]):
		return 0, errors.New("its checksum is wrong")
	case !bytes.HasPrefix(block, []byte(mark)):
		return 0, fmt.Errorf("it is block %d of %q, not one of %q", number, block[:len(mark)], mark)
	}
	return number, nil
}

// writeBlocks is what the test binary does in a guest: a tenant that writes on
// whatever happens. Once its input ends it tries each slot once more.
func writeBlocks(path, mark, pauseText string) error {
	pause, err := time.ParseDuration(pauseText)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	block, err := unix.Mmap(-1, 0, blockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); close(ended) }()
	failed := 0
	for n, left := 0, slots; left > 0; n++ {
		// Before the write: one that landed just before a partition is rightly done, and no last try.
		select {
		case <-ended:
			left--
		default:
			if n > slots {
				time.Sleep(pause)
			}
		}
		fillBlock(block, mark, n)
		_, err := f.WriteAt(block, int64(n%slots)*blockSize)
		if err == nil && failed == 0 && n%syncEvery == syncEvery-1 {
			if err = f.Sync(); err == nil {
				fmt.Println("synced", n)
			}
		}
		if err != nil {
			failed++
			time.Sleep(10 * time.Millisecond)
		}
	}
	fmt.Println("failed", failed)
	return nil
}

// writer is writeBlocks, seen from the host.
type writer struct {
	t     *testing.T
	cmd   *lab.Cmd
	input io.Closer
	said  lab.Buffer
}

// startWriter returns once every slot has been written and synced.
func startWriter(t *testing.T, g *lab.Guest, path, mark string, pause time.Duration) *writer {
	t.Helper()
	self, err := os.Executable()
	lab.Require(t, err)
	stdin, input := io.Pipe()
	w := &writer{t: t, cmd: g.Command(t.Context(), self, path, mark, pause.String()), input: input}
	w.cmd.Stdin, w.cmd.Stdout, w.cmd.Stderr = stdin, &w.said, &w.said
	lab.Require(t, w.cmd.Start())
	t.Cleanup(func() { input.Close() })
	w.awaitSynced(slots)
	return w
}

// last is the number that the writer last gave after a word, or -1.
func (w *writer) last(word string) int {
	said := w.said.String()
	at := strings.LastIndex(said[:strings.LastIndexByte(said, '\n')+1], word+" ")
	if at < 0 {
		return -1
	}
	n, err := strconv.Atoi(strings.Fields(said[at:])[1])
	lab.Require(w.t, err)
	return n
}

func (w *writer) awaitSynced(n int) {
	w.t.Helper()
	eventually(w.t, "the writer goes on", func() error {
		if w.last("synced") < n {
			return fmt.Errorf("it said %q", w.said.String())
		}
		return nil
	})
}

// end waits for the writer's last tries, and says how many writes failed in all.
func (w *writer) end() int {
	w.t.Helper()
	w.input.Close()
	select {
	case <-w.cmd.Done():
	case <-time.After(patience):
		w.t.Fatal("the writer hangs")
	}
	lab.Require(w.t, w.cmd.Wait())
	return w.last("failed")
}

// fill writes and syncs one block with the mark in each slot.
func fill(t *testing.T, g *lab.Guest, path, mark string) {
	t.Helper()
	blocks := make([]byte, slots*blockSize)
	for n := range slots {
		fillBlock(blocks[n*blockSize:][:blockSize], mark, n)
	}
	cmd := g.Command(t.Context(), "dd", "of="+path, "bs=256K", "iflag=fullblock", "oflag=direct", "conv=fsync,notrunc")
	cmd.Stdin = bytes.NewReader(blocks)
	_, err := cmd.Output()
	lab.Require(t, err)
}

// holdsBlocks checks, past every cache, that each slot has a block with the
// mark, and none that is older than what was synced there.
func holdsBlocks(t *testing.T, g *lab.Guest, path, mark string, synced int) {
	t.Helper()
	blocks, err := g.Command(t.Context(), "dd", "if="+path, "bs=256K", "count=1", "iflag=direct").Output()
	lab.Require(t, err)
	if len(blocks) != slots*blockSize {
		t.Fatalf("read %d bytes of %s", len(blocks), path)
	}
	for slot := range slots {
		if n, err := numberOf(blocks[slot*blockSize:][:blockSize], mark); err != nil {
			t.Fatalf("slot %d: %v", slot, err)
		} else if n%slots != slot || n <= synced-slots {
			t.Fatalf("slot %d has block %d, though all up to %d were synced", slot, n, synced)
		}
	}
}
