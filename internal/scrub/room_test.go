package scrub

import (
	"testing"
	"time"
)

func TestWritesCountAgainstFreeSpaceUntilItCanShowThem(t *testing.T) {
	for name, later := range map[string]int64{"copy-on-write": 12 * mib, "in place": 16 * mib} {
		var m room
		m.atWorst(16*mib, time.Now())
		m.wrote(4 * mib)
		if got := m.atWorst(16*mib, time.Now()); got != 12*mib {
			t.Errorf("%s: right after the write, %d bytes are free", name, got)
		}
		if got := m.atWorst(later, time.Now().Add(spaceLag)); got != later {
			t.Errorf("%s: after the lag, %d bytes are free", name, got)
		}
		m.wrote(4 * mib)
		if got := m.atWorst(later, time.Now()); (got == later) != (name == "in place") {
			t.Errorf("%s: after a second write, %d bytes are free", name, got)
		}
	}
}
