package lvm

import (
	"context"
	"fmt"
)

// Span is a run of extents on one physical volume.
type Span struct {
	Disk  string `json:"pv_name"`
	Start int64  `json:"pvseg_start,string"`
	Count int64  `json:"pvseg_size,string"`
}

// FreeSpans lists the extents that no logical volume has.
func (g Group) FreeSpans(ctx context.Context) (free []Span, err error) {
	segments, err := report[struct {
		Span
		Type string `json:"segtype"`
	}](ctx, "pvs", "pv_name,pvseg_start,pvseg_size,segtype", "", "--segments", "--select=vg_uuid="+g.UUID)
	for _, s := range segments {
		if s.Type == "free" {
			free = append(free, s.Span)
		}
	}
	return free, err
}

// CreateOn is Create for exactly these extents.
func (g Group) CreateOn(ctx context.Context, name string, s Span, tags ...string) (Volume, error) {
	return g.create(ctx, name, s.Count*g.ExtentSize, tags, fmt.Sprintf("%s:%d-%d", s.Disk, s.Start, s.Start+s.Count-1))
}
