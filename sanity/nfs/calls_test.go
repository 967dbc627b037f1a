//go:build lab

package nfs

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// class is all of a request but its name.
type class struct {
	rig.Kind
	size     int64
	snapshot string
}

var (
	rawImage        = class{Kind: rig.Block}
	ext4Image       = class{Kind: rig.Ext4}
	directory       = class{Kind: rig.Directory}
	sharedDirectory = class{Kind: rig.Directory.As(rig.ReadWriteMany)}
)

func (c class) in(pool string) class {
	c.Kind = c.With("pool", pool)
	return c
}

func (c class) with(mountOptions ...string) class {
	c.Flags = mountOptions
	return c
}

// dataIn is where a tenant writes its blocks.
func (c class) dataIn(target string) string {
	if c.Raw {
		return target
	}
	return target + "/data"
}

type volume struct {
	class
	id, name string
}

func (v volume) asRig() rig.Volume { return rig.Volume{ID: v.id, Kind: v.Kind} }

// within gives the same driver with another deadline on its calls.
func (d *driver) within(timeout time.Duration) *driver {
	hurried := *d
	hurried.timeout = timeout
	return &hurried
}

func (d *driver) call() context.Context { return rig.Within(d.t, d.timeout) }

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func (d *driver) create(name string, c class) (volume, error) {
	made, err := d.client.Create(d.call(), rig.Request{Name: name, Kind: c.Kind, Size: c.size, FromSnapshot: c.snapshot})
	return volume{c, made.ID, name}, err
}

// mustCreate, like mustPublish, asks again while the answer is ABORTED, as Kubernetes does.
func (d *driver) mustCreate(name string, c class) (v volume) {
	d.t.Helper()
	lab.Require(d.t, rig.UntilDone(rig.Context(d.t), func() (err error) { v, err = d.create(name, c); return err }))
	return v
}

func (d *driver) delete(v volume) error { return d.client.Delete(d.call(), v.id) }

func (d *driver) snapshot(name string, v volume) (string, error) {
	return d.client.Snapshot(d.call(), name, v.id, nil)
}

func (d *driver) deleteSnapshot(id string) error { return d.client.DeleteSnapshot(d.call(), id) }

func (d *driver) target(v volume) string { return d.dir + "/targets/" + rig.Token(v.id) }

func (d *driver) publish(v volume) error { return d.publishAt(v, d.target(v)) }

func (d *driver) publishAt(v volume, target string) error {
	return d.client.Publish(d.call(), v.asRig(), target)
}

func (d *driver) mustPublish(v volume) (target string) {
	d.t.Helper()
	lab.Require(d.t, rig.UntilDone(rig.Context(d.t), func() error { return d.publish(v) }))
	return d.target(v)
}

func (d *driver) unpublish(v volume) error {
	return d.client.Unpublish(d.call(), v.asRig(), d.target(v))
}

func (d *driver) mustUnpublish(v volume) {
	d.t.Helper()
	lab.Require(d.t, d.unpublish(v))
	equal(d.t, "devices and targets after the unpublish of "+v.name, d.attached(v), "0 0")
}

func (d *driver) stats(v volume) error {
	_, _, err := d.client.Stats(d.call(), v.asRig(), d.target(v))
	return err
}

func (d *driver) capacity() error {
	_, err := d.client.Capacity(d.call(), rig.Block)
	return err
}

func (d *driver) validate(v volume) error {
	_, err := d.client.Controller.ValidateVolumeCapabilities(d.call(), &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: v.id, VolumeCapabilities: []*csi.VolumeCapability{v.Capability()},
	})
	return err
}

func (d *driver) list() []*csi.ListVolumesResponse_Entry {
	d.t.Helper()
	reply, err := d.client.Controller.ListVolumes(d.call(), &csi.ListVolumesRequest{})
	lab.Require(d.t, err)
	return reply.GetEntries()
}
