// Package need lets a test state its prerequisites. A missing one skips the
// test and is named; with CI=true it fails the test, so that a run cannot go
// green by skipping.
package need

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Missing ends the test for want of what.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("missing prerequisite: %s", what)
	}
	t.Skipf("missing prerequisite: %s", what)
}

// Root requires uid 0.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Tools requires programs on PATH.
func Tools(t testing.TB, names ...string) {
	t.Helper()
	var lacking []string
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			lacking = append(lacking, name)
		}
	}
	if len(lacking) > 0 {
		Missing(t, strings.Join(lacking, ", ")+" on PATH")
	}
}

// Loop requires root and the kernel's loop driver.
func Loop(t testing.TB) {
	t.Helper()
	Root(t)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		Missing(t, "/dev/loop-control")
	}
}
