//go:build lab

package nfs

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// pool is an item of the config file.
type pool struct {
	Name       string     `json:"name"`
	Directory  string     `json:"directory,omitempty"`
	NFS        share      `json:"nfs,omitzero"`
	Overcommit int        `json:"overcommit,omitempty"`
	Scrub      scrubLimit `json:"scrub,omitzero"`
}

type share struct {
	Server        string   `json:"server"`
	Share         string   `json:"share"`
	MountOptions  []string `json:"mountOptions,omitempty"`
	UID           int      `json:"uid,omitempty"`
	GID           int      `json:"gid,omitempty"`
	AllowUnlocked bool     `json:"allowUnlocked,omitempty"`
}

type scrubLimit struct {
	BytesPerSecond int `json:"bytesPerSecond"`
}

// export is seen from the server's side, where no client's cache can mislead.
type export struct {
	*lab.Export
	t *testing.T
}

// newExport squashes root unless told otherwise, as servers do.
func newExport(t *testing.T, o lab.ExportOptions) export {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			logServer(t)
		}
	})
	o.Squash, o.Size = cmp.Or(o.Squash, lab.RootSquash), cmp.Or(o.Size, 512*mib)
	e, err := machines.Server.Export(t.Context(), o)
	lab.Require(t, err)
	t.Cleanup(func() { lab.Require(t, e.Remove(context.Background())) })
	return export{e, t}
}

func (e export) pool(mountOptions ...string) pool {
	if machines.Server.Kind == lab.Ganesha { // whose version 4.2 cannot be read from
		mountOptions = slices.Clone(mountOptions)
		if !slices.ContainsFunc(mountOptions, func(o string) bool { return strings.HasPrefix(o, "nfsvers=") }) {
			mountOptions = append(mountOptions, "nfsvers=4.1")
		}
	}
	return pool{Name: "nas", NFS: share{Server: lab.NFSHost, Share: e.Path, MountOptions: mountOptions}}
}

// folder is a pool in a directory of its own, which spares making an export.
func (e export) folder(name string, mountOptions ...string) pool {
	e.t.Helper()
	e.sh(`mkdir -m 777 "$1"`, name)
	p := e.pool(mountOptions...)
	p.Name, p.NFS.Share = name, e.Path+"/"+name
	return p
}

// in is the view from a folder.
func (e export) in(folder string) export {
	inner := *e.Export
	inner.Dir += "/" + folder
	return export{&inner, e.t}
}

// sh runs a script on the server, in the export's root.
func (e export) sh(script string, args ...string) string {
	e.t.Helper()
	return sh(e.t, machines.ServerGuest, `cd "$1"; shift; `+script, append([]string{e.Dir}, args...)...)
}

// pathOf is where a volume's or snapshot's data lies, from the export's root.
func (e export) pathOf(id string) string {
	e.t.Helper()
	return e.sh(`ls -d cleanslate-volumes/*_"$1"*`, rig.Token(id))
}

// holds lists the data and the records in the pool.
func (e export) holds() string {
	e.t.Helper()
	return e.sh(`find cleanslate-volumes .cleanslate/records -mindepth 1 -maxdepth 1`)
}

func (e export) certificates() []string {
	e.t.Helper()
	return strings.Fields(e.sh(`ls -A .cleanslate/certificates`))
}

// certified checks a certificate's outcome, and some codes of what may remain.
func (e export) certified(id string, outcome certificate.Outcome, mayRemain ...string) {
	e.t.Helper()
	c, err := certificate.Parse([]byte(e.sh(`cat ".cleanslate/certificates/$1.json"`, id)))
	lab.Require(e.t, err)
	equal(e.t, "outcome", c.Outcome, outcome)
	if outcome == certificate.Scrubbed {
		equal(e.t, "assurance", c.Assurance, certificate.Logical)
	}
	for _, code := range mayRemain {
		if !slices.ContainsFunc(c.MayRemain, func(r certificate.Caveat) bool { return r.Code == code }) {
			e.t.Errorf("the certificate does not say %s: %v", code, c.MayRemain)
		}
	}
}

func newCanary() string { return rand.Text() }

// onDisk counts a canary in the raw bytes beneath the export.
func (e export) onDisk(canary string) int {
	e.t.Helper()
	n, err := e.Count(e.t.Context(), []byte(canary))
	lab.Require(e.t, err)
	return n
}

// planted makes sure that a later search for the canary could fail.
func (e export) planted(canary string) {
	e.t.Helper()
	if e.onDisk(canary) == 0 {
		e.t.Fatal("the canary never reached the server's disk")
	}
}
