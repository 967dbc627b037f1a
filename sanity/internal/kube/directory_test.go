package kube

import (
	"os"
	"testing"
)

func TestNewDirectoryRemovesOnlyAbandonedOnes(t *testing.T) {
	parent := t.TempDir()
	next := func() *os.File {
		dir, err := newDirectory(parent)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { dir.Close() })
		return dir
	}
	live, abandoned := next(), next()
	abandoned.Close()
	next()
	if _, err := os.Stat(live.Name()); err != nil {
		t.Errorf("a running cluster lost its directory: %v", err)
	}
	if _, err := os.Stat(abandoned.Name()); err == nil {
		t.Error("an abandoned directory is still there")
	}
}
