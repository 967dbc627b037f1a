package operator

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// The exit codes that the manual promises.
const (
	failed = iota + 1
	invalid
	notFound
	refused
	_
	unavailable
)

const secret = "what the tenant wrote"

// These mirror the manual and not the code, so that a renamed field is noticed.
type (
	listing struct {
		Pools   []struct{ Name, Identity, Error string }
		Volumes []listed
	}
	listed struct {
		Name, ID, State, Namespace, Claim, Path, Installation string
		Holders                                               []string
		Scrub                                                 *struct{ Bytes, TotalBytes, SecondsLeft int64 }
		Findings                                              []found
	}
	found struct{ Level, Code, Text, Fix string }
)

type site struct {
	*rig.Driver
	t *testing.T
}

func start(t *testing.T, o rig.Options) site {
	t.Parallel()
	return site{rig.Start(t, o), t}
}

// claim makes a directory volume that holds the secret. It needs no root.
func (s site) claim(namespace, name string, parameters ...string) rig.Volume {
	s.t.Helper()
	kind := rig.Directory.With("csi.storage.k8s.io/pvc/namespace", namespace).With("csi.storage.k8s.io/pvc/name", name)
	for pair := range slices.Chunk(parameters, 2) {
		kind = kind.With(pair[0], pair[1])
	}
	v := s.MustCreate(s.t, kind, 0)
	rig.Check(s.t, os.WriteFile(s.file(v), []byte(secret), 0o600))
	return v
}

func (s site) file(v rig.Volume) string { return filepath.Join(s.Pool().DataPath(s.t, v.ID), "data") }

func (s site) wantIntact(volumes ...rig.Volume) {
	s.t.Helper()
	for _, v := range volumes {
		if data, err := os.ReadFile(s.file(v)); string(data) != secret {
			s.t.Fatalf("%s holds %q, %v", v.Name, data, err)
		}
	}
}

func (s site) wantScrubbed(volumes ...rig.Volume) {
	s.t.Helper()
	for _, v := range volumes {
		if c, left := s.Pool().MustCertificate(s.t, v.ID), s.Pool().DataPaths(s.t, v.ID); c.Outcome != "scrubbed" || len(left) > 0 {
			s.t.Fatalf("%s is %s, and the pool has %q", v.Name, c.Outcome, left)
		}
	}
}

// want checks how a command ended, and gives its output.
func want(t *testing.T, r rig.Result, code int, phrases ...string) string {
	t.Helper()
	if r.Code != code || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(r.Stdout+r.Stderr, p) }) {
		t.Fatalf("want exit code %d and %q, got %d and\n%s%s", code, phrases, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

func (s site) ok(args ...string) string {
	s.t.Helper()
	return want(s.t, s.Run(s.t, args...), 0)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	rig.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (s site) listed(name string) listed {
	s.t.Helper()
	return decode[listing](s.t, s.ok("volumes", name, "-o", "json")).Volumes[0]
}

// wantExplained wants a finding whose text and fix have all the phrases.
func (s site) wantExplained(name, code string, phrases ...string) {
	s.t.Helper()
	wantFinding(s.t, decode[[]found](s.t, s.ok("explain", name, "-o", "json")), code, phrases...)
}

func wantFinding(t *testing.T, all []found, code string, phrases ...string) {
	t.Helper()
	if !slices.ContainsFunc(all, func(f found) bool {
		return f.Code == code && !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(f.Level+" "+f.Text+" "+f.Fix, p) })
	}) {
		t.Fatalf("want a finding %s with %q among %+v", code, phrases, all)
	}
}

// fingerprint changes if anything below the directories does.
func fingerprint(t *testing.T, dirs ...string) (text string) {
	t.Helper()
	for _, dir := range dirs {
		rig.Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				text += fmt.Sprintln(path, info.Mode(), info.Size(), info.ModTime().UnixNano())
			}
			return err
		}))
	}
	return text
}
