package volume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

const defaultFSType = "ext4"

// choose settles how a pool would hold a volume for these uses, or refuses.
func (p *Pool) choose(c Class, uses []Target) (Backing, record.Spec, error) {
	spec := record.Spec{
		Mode: record.Filesystem, Erase: c.Erase, MinAssurance: c.MinAssurance, Permissions: c.Permissions,
		GraceSeconds: int64((c.Grace + time.Second - 1) / time.Second), Encrypted: c.Encrypted,
	}
	if c.NoGrace {
		spec.GraceSeconds = record.NoGrace
	}
	for _, use := range uses {
		spec.Mode, spec.FSType = use.Mode, cmp.Or(spec.FSType, use.FSType)
	}
	if spec.Mode == record.Filesystem {
		spec.FSType = cmp.Or(spec.FSType, c.FSType)
	}
	wantsDevice := spec.Mode == record.Block || spec.FSType != "" || spec.Encrypted
	b := p.Backings[max(0, slices.IndexFunc(p.Backings, func(b Backing) bool { return isDevice(b) == wantsDevice }))]
	if c.Backing != "" {
		var err error
		if b, err = p.backingNamed(c.Backing); err != nil {
			return nil, record.Spec{}, err
		}
	}
	spec.Backing = b.Name()
	encrypter, encrypts := b.(Encrypter)
	switch {
	case spec.Encrypted && !encrypts:
		return nil, record.Spec{}, problem.Invalid.Errorf("backing %s cannot be encrypted: use backing: image, or leave encrypted out", spec.Backing)
	case spec.Encrypted && !encrypter.HasKeyStore():
		return nil, record.Spec{}, problem.Invalid.Errorf("this driver has nowhere to keep keys: give it a place, or remove the parameter encrypted")
	case spec.Mode == record.Block && !isDevice(b):
		return nil, record.Spec{}, problem.Invalid.Errorf("backing %s cannot serve volumeMode Block: use a class with backing: image, or volumeMode Filesystem", spec.Backing)
	case spec.FSType != "" && !isDevice(b):
		return nil, record.Spec{}, problem.Invalid.Errorf("backing %s has no filesystem of its own, so fsType %.32q cannot be honoured: leave the fsType out, or use backing: image", spec.Backing, spec.FSType)
	case spec.Mode == record.Filesystem && isDevice(b):
		spec.FSType = cmp.Or(spec.FSType, defaultFSType)
	}
	return b, spec, nil
}

func isDevice(b Backing) bool {
	_, ok := b.(BlockDevice)
	return ok
}

// accessModes names uses as a claim does, and keeps their order.
func accessModes(uses []Target) (modes []string) {
	add := func(mode string) {
		if !slices.Contains(modes, mode) {
			modes = append(modes, mode)
		}
	}
	for _, use := range uses {
		switch {
		case use.Access == OneNode:
			add("ReadWriteOnce")
		case use.Access == OnePod:
			add("ReadWriteOncePod")
		case use.ReadOnly: // which may be a mount option's doing
			add("ReadOnlyMany")
			fallthrough
		default:
			add("ReadWriteMany")
		}
	}
	return modes
}

// UsesOf undoes accessModes.
func UsesOf(mode record.Mode, accessModes []string) (uses []Target) {
	for _, name := range accessModes {
		use := Target{Mode: mode, Access: ManyNodes, ReadOnly: name == "ReadOnlyMany"}
		switch name {
		case "ReadWriteOnce":
			use.Access = OneNode
		case "ReadWriteOncePod":
			use.Access = OnePod
		}
		uses = append(uses, use)
	}
	return uses
}

// checkUse refuses a use that a volume with this spec cannot honour.
func (handle OpenPool) checkUse(ctx context.Context, b Backing, spec record.Spec, use Target) error {
	switch {
	case use.Mode != spec.Mode:
		return problem.Invalid.Errorf("the volume has volumeMode %s and cannot be used as %s: ask for one mode", spec.Mode, use.Mode)
	case use.FSType != "" && use.FSType != spec.FSType:
		return problem.Invalid.Errorf("the volume has %s, not fsType %.32q: leave the fsType out", cmp.Or(spec.FSType, "no filesystem of its own"), use.FSType)
	case use.Access == ManyNodes && isDevice(b):
		return problem.Invalid.Errorf("backing %s serves one node at a time: ask for ReadWriteOnce or ReadWriteOncePod, or for many nodes use a directory on NFS", spec.Backing)
	case use.Access == ManyNodes && !handle.Remote:
		return problem.Invalid.Errorf("pool %s is local to one node: ask for ReadWriteOnce, which that node's pods can share, or for many nodes use a directory on NFS", handle.Name)
	}
	_, err := b.Assess(ctx, handle.Handle, spec, use.Flags)
	return err
}

// check is every refusal of a new volume that needs the pool but not its free space.
func (handle OpenPool) check(ctx context.Context, b Backing, spec record.Spec, uses []Target) error {
	for _, use := range uses {
		if err := handle.checkUse(ctx, b, spec, use); err != nil {
			return err
		}
	}
	if spec.MinAssurance == "" {
		return nil
	}
	best, err := b.Assess(ctx, handle.Handle, spec, nil)
	if err == nil && !best.Meets(spec.MinAssurance) {
		err = problem.Invalid.Errorf("minAssurance is %s, and backing %s in pool %s gives %s: lower minAssurance or pick another pool", spec.MinAssurance, spec.Backing, handle.Name, best)
	}
	return err
}

// Validate returns problem.Invalid for uses that an existing volume cannot honour.
func (l *Lifecycle) Validate(ctx context.Context, id record.ID, uses []Target) error {
	_, err := withVolume(ctx, l, id, func(v *Volume) (record.Record, error) {
		b, err := v.backing()
		for i := 0; err == nil && i < len(uses); i++ {
			err = v.Pool.checkUse(ctx, b, v.Spec, uses[i])
		}
		return v.Record, err
	})
	return err
}
