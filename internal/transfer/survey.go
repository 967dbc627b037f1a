package transfer

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
)

// maxSamples bounds a survey. What it misses still fails the copy or the comparison.
const maxSamples = 128

// surveyDevice leaves Device false for what is no block device.
func surveyDevice(path string) (found survey, err error) {
	found.Format = format
	info, err := os.Stat(path)
	if err != nil || info.Mode().Type() != fs.ModeDevice {
		return found, err
	}
	f, err := os.Open(path)
	if err != nil {
		return found, err
	}
	defer f.Close()
	found.Device = true
	if found.Bytes, err = f.Seek(0, io.SeekEnd); err == nil {
		var size uint32
		size, err = unix.IoctlGetUint32(int(f.Fd()), unix.BLKSSZGET)
		found.SectorSize = int(size)
	}
	return found, err
}

func (s *sender) survey(ctx context.Context) (found survey, err error) {
	if found, err = surveyDevice(s.Path); found.Device || err != nil {
		return found, err
	}
	top, err := walk.Top(s.Path)
	if err != nil {
		return found, err
	}
	defer top.Close()
	samples := sampler{kinds: map[string]sample{}, scores: map[string]int64{}}
	var visit func(*walk.Entry) error
	visit = func(e *walk.Entry) error {
		if !s.hashes {
			if err := samples.add(e); err != nil {
				return err
			}
		}
		if e.IsDir() {
			return each(ctx, e, visit)
		}
		found.Bytes += int64(e.Stat.Blocks) * 512 / int64(max(e.Stat.Nlink, 1))
		return nil
	}
	err = each(ctx, top, visit)
	for _, kind := range slices.Sorted(maps.Keys(samples.kinds)) {
		found.Samples = append(found.Samples, samples.kinds[kind])
	}
	return found, err
}

// sampler keeps one file of each kind, and those that go furthest in some way.
type sampler struct {
	kinds  map[string]sample
	scores map[string]int64
}

func (s sampler) add(e *walk.Entry) error {
	m, err := describe(e)
	if err != nil {
		return err
	}
	m.Size = 0
	linked := !e.IsDir() && e.Stat.Nlink > 1
	kind, attributes := fmt.Sprint(m.Kind(), m.UID, m.GID, linked), 0
	for _, a := range m.Attributes {
		kind, attributes = kind+" "+a.Name, attributes+len(a.Value)
	}
	keep := func(kind string, score int64) {
		if best, known := s.scores[kind]; known && score > best || !known && len(s.kinds) < maxSamples {
			s.kinds[kind], s.scores[kind] = sample{e.String(), m, linked}, score
		}
	}
	keep("name", int64(len(m.Name)))
	keep("target", int64(len(m.Target)))
	keep("attributes", int64(attributes))
	keep("latest", m.Modified.Sec)
	keep("earliest", -m.Modified.Sec)
	keep("finest", m.Modified.Nsec%1000)
	keep(kind, 0)
	return nil
}
