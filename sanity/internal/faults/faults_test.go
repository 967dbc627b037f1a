package faults_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
)

const childArgument = "write-four-bytes"

func TestMain(m *testing.M) {
	faults.Launch()
	if len(os.Args) == 3 && os.Args[1] == childArgument {
		fd, _ := unix.Open(os.Args[2], unix.O_WRONLY, 0)
		n, err := unix.Pwrite(fd, []byte("abcd"), 0)
		if err != nil {
			os.Exit(100)
		}
		os.Exit(n)
	}
	os.Exit(m.Run())
}

func TestAFaultDecidesWhatIsWrittenAndWhatTheProgramHears(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		fault   faults.Fault
		exit    int
		content string
	}{
		"pass":    {faults.Pass(), 4, "abcd"},
		"kill":    {faults.Kill(), -1, "...."},
		"fail":    {faults.Fail(unix.EIO), 100, "...."},
		"shorten": {faults.Shorten(), 2, "ab.."},
		"drop":    {faults.Drop(), 4, "...."},
		"corrupt": {faults.Corrupt(), 4, "ab\x9cd"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			if err := os.WriteFile(path, []byte("...."), 0o600); err != nil {
				t.Fatal(err)
			}
			s := faults.New(t)
			s.Decide(func(step faults.Step) faults.Fault {
				if step.Call == faults.Write && step.Path == path && step.Length == 4 {
					return c.fault
				}
				return faults.Pass()
			})
			child, err := s.Exec([]string{self, childArgument, path}, os.Stderr)
			if err != nil {
				t.Fatal(err)
			}
			var exit *exec.ExitError
			if err := child.Wait(); !errors.As(err, &exit) {
				t.Fatalf("the child ended with %v", err)
			}
			if content, _ := os.ReadFile(path); exit.ExitCode() != c.exit || string(content) != c.content {
				t.Errorf("exit %d and content %q, want %d and %q", exit.ExitCode(), content, c.exit, c.content)
			}
		})
	}
}
