package audit_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const (
	childArgument = "fallocate"
	block         = 4096
)

func TestMain(m *testing.M) {
	faults.Launch()
	if len(os.Args) == 4 && os.Args[1] == childArgument {
		fd, _ := unix.Open(os.Args[2], unix.O_WRONLY, 0)
		mode, _ := strconv.Atoi(os.Args[3])
		_ = unix.Fallocate(fd, uint32(mode), 0, block) // the supervisor sees it even where the filesystem lacks the mode
		return
	}
	os.Exit(m.Run())
}

func TestAFallocateIsAReleaseUnlessItOnlyAllocates(t *testing.T) {
	self, err := os.Executable()
	rig.Check(t, err)
	for name, c := range map[string]struct {
		mode    int
		release bool
	}{
		"allocate":      {0, false},
		"keep the size": {unix.FALLOC_FL_KEEP_SIZE, false},
		"punch a hole":  {unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE, true},
		"collapse":      {unix.FALLOC_FL_COLLAPSE_RANGE, true},
		"zero":          {unix.FALLOC_FL_ZERO_RANGE, true},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := faults.New(t), rig.TempDir(t)
			path := filepath.Join(dir, "copy")
			rig.Check(t, os.WriteFile(path, audit.NewCanary().Bytes(2*block), 0o600))
			var verdicts []error
			s.Decide(func(step faults.Step) faults.Fault {
				if step.Call == faults.Allocate {
					verdicts = append(verdicts, audit.EarlyRelease(step, dir))
				}
				return faults.Pass()
			})
			child, err := s.Exec([]string{self, childArgument, path, strconv.Itoa(c.mode)}, os.Stderr)
			rig.Check(t, err)
			rig.Check(t, child.Wait())
			s.Decide(nil)
			if len(verdicts) != 1 || (verdicts[0] != nil) != c.release {
				t.Errorf("the verdicts are %v", verdicts)
			}
		})
	}
}
