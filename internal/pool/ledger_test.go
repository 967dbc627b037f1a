package pool

import (
	"os"
	"strconv"
	"testing"
)

// The ledger is too long for one read of its directory.
func TestAVolumeThatGrowsDuringAListingCountsOnce(t *testing.T) {
	const volumes = 2000
	handle := open(t, poolAt(t.TempDir(), t.TempDir(), Controller))
	path := func(volume int, bytes int64) string {
		return handle.reservationPath(Reservation{strconv.Itoa(volume), bytes})
	}
	for i := range volumes {
		must(t, os.WriteFile(path(i, 1), nil, 0o600))
	}
	ended := make(chan error, 1)
	go func() {
		var err error
		for i := 0; err == nil && i < volumes; i++ { // a growth, without its sync
			err = os.Rename(path(i, 1), path(i, 2))
		}
		ended <- err
	}()
	for growing := true; growing; {
		growing = len(ended) == 0
		if listed, err := handle.Reservations(); err != nil || len(listed) != volumes {
			t.Errorf("%d reservations for %d volumes: %v", len(listed), volumes, err)
			break
		}
	}
	must(t, <-ended)
}
