package volume

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Limits on what a request may hold.
const (
	maxNameLength  = 253
	maxParameters  = 64
	maxValueLength = 1024
)

// sidecarPrefix marks the parameters that belong to the sidecars.
const sidecarPrefix = "csi.storage.k8s.io/"

// Class is a StorageClass's parameters.
type Class struct {
	Pool         string
	Backing      string
	Erase        record.Erase
	MinAssurance certificate.Assurance
	Permissions  uint32
	Grace        time.Duration // 0 leaves it to the driver
	NoGrace      bool
	Encrypted    bool

	// These two come from the provisioner.
	Claim  record.Claim
	FSType string
}

// Parameters lists what a StorageClass may set.
func Parameters() []string {
	return []string{"pool", "backing", "erase", "minAssurance", "mountPermissions", "gracePeriod", "encrypted"}
}

// SnapshotParameters lists what a VolumeSnapshotClass may set.
func SnapshotParameters() []string { return []string{"allowInUse", "waitForIdle"} }

// ParseClass refuses whatever it does not understand.
func ParseClass(parameters map[string]string) (Class, error) {
	c := Class{Erase: record.EraseOverwrite, Permissions: 0o777}
	if err := eachParameter(parameters, Parameters(), c.set); err != nil {
		return Class{}, err
	}
	switch {
	case c.Erase == record.EraseKey && !c.Encrypted:
		return Class{}, problem.Invalid.Errorf(`erase: key needs a key to destroy: set encrypted: "true", or leave erase out`)
	case c.Erase == record.EraseRemove && c.Encrypted:
		return Class{}, problem.Invalid.Errorf("an encrypted volume always has its key destroyed: write erase: key instead of erase: remove")
	case c.Erase != record.EraseOverwrite && c.MinAssurance != "":
		return Class{}, problem.Invalid.Errorf("erase: %s does not overwrite the volume, so it gives no assurance: leave out minAssurance or erase", c.Erase)
	}
	return c, nil
}

func (c *Class) set(key, value string) (err error) {
	switch key {
	case "pool":
		c.Pool = value
	case "backing":
		c.Backing = value
	case "erase":
		c.Erase, err = oneOf(key, value, record.EraseOverwrite, record.EraseRemove, record.EraseKey)
	case "minAssurance":
		c.MinAssurance, err = oneOf(key, value, certificate.Logical, certificate.InPlace, certificate.Device)
	case "encrypted":
		c.Encrypted, err = yesOrNo(key, value)
	case "mountPermissions":
		mode, err := strconv.ParseUint(strings.TrimPrefix(value, "0o"), 8, 32)
		if err != nil || mode == 0 || mode > 0o7777 {
			return problem.Invalid.Errorf(`mountPermissions is %.64q: write an octal mode other than 0, such as "0770"`, value)
		}
		c.Permissions = uint32(mode)
	case "gracePeriod":
		if c.NoGrace = strings.EqualFold(value, "none"); c.NoGrace {
			return nil
		}
		if c.Grace, err = time.ParseDuration(value); err != nil || !record.ValidGrace(c.Grace) {
			return problem.Invalid.Errorf("gracePeriod is %.64q: write a time of up to a year in hours, minutes or seconds, such as 72h, or none", value)
		}
	case sidecarPrefix + "pvc/namespace":
		c.Claim.Namespace = value
	case sidecarPrefix + "pvc/name":
		c.Claim.Name = value
	case sidecarPrefix + "fstype":
		c.FSType = value
	}
	return err
}

// SnapshotClass is a VolumeSnapshotClass's parameters.
type SnapshotClass struct {
	AllowInUse bool
	// NowOrNever fails the snapshot of a volume that is in use and cannot be cut.
	NowOrNever bool
	Claim      record.Claim // the VolumeSnapshot
}

// ParseSnapshotClass refuses whatever it does not understand.
func ParseSnapshotClass(parameters map[string]string) (c SnapshotClass, err error) {
	err = eachParameter(parameters, SnapshotParameters(), func(key, value string) (err error) {
		switch key {
		case "allowInUse":
			c.AllowInUse, err = yesOrNo(key, value)
		case "waitForIdle":
			var wait bool
			wait, err = yesOrNo(key, value)
			c.NowOrNever = !wait
		case sidecarPrefix + "volumesnapshot/namespace":
			c.Claim.Namespace = value
		case sidecarPrefix + "volumesnapshot/name":
			c.Claim.Name = value
		}
		return err
	})
	return c, err
}

func eachParameter(parameters map[string]string, known []string, set func(key, value string) error) error {
	if len(parameters) > maxParameters {
		return problem.Invalid.Errorf("there are %d parameters and the limit is %d: keep only %s", len(parameters), maxParameters, strings.Join(known, ", "))
	}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if !slices.Contains(known, key) && !strings.HasPrefix(key, sidecarPrefix) {
			return problem.Invalid.Errorf("unknown parameter %.64q: %s", key, insteadOf(key, known))
		}
		if len(parameters[key]) > maxValueLength {
			return problem.Invalid.Errorf("parameter %.64q is longer than the limit of %d bytes: shorten it", key, maxValueLength)
		}
		if err := set(key, parameters[key]); err != nil {
			return err
		}
	}
	return nil
}

// insteadOf knows what people bring along from other drivers.
func insteadOf(key string, known []string) string {
	switch strings.ToLower(key) {
	case "server", "share":
		return "declare the export as an nfs pool in the driver's config, and name it here with pool"
	case "subdir", "pathpattern":
		return "leave it out; a volume is always called <namespace>_<claim>_<random>, and another directory is another pool"
	case "ondelete", "archiveondelete":
		return "leave it out; to keep data use reclaimPolicy: Retain or gracePeriod, and to delete without overwriting use erase: remove"
	case "fstype":
		return "write " + sidecarPrefix + "fstype"
	}
	return "did you mean " + problem.Nearest(key, known) + "? The parameters are " + strings.Join(known, ", ")
}

func oneOf[T ~string](key, value string, choices ...T) (T, error) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(value, string(choice)) {
			return choice, nil
		}
		names[i] = string(choice)
	}
	return "", problem.Invalid.Errorf("%s is %.64q: write one of %s", key, value, strings.Join(names, ", "))
}

func yesOrNo(key, value string) (bool, error) {
	word, err := oneOf(key, value, "true", "false")
	return word == "true", err
}
