//go:build lab && slow

package nfs

import (
	"context"
	"testing"
	"time"
)

const (
	fenceRounds     = 20
	sparseImageSize = 200 << 30
)

func TestCallsKeepTheirDeadlinesWhileTheServerIsStopped(t *testing.T) {
	survivesOutage(t, machines.Server.Stop, machines.Server.Start)
}

func TestCallsKeepTheirDeadlinesWhileTheServerHasNoPower(t *testing.T) {
	survivesOutage(t,
		func(context.Context) error { machines.ServerGuest.Kill(); return nil },
		func(ctx context.Context) error {
			if err := machines.ServerGuest.Start(ctx); err != nil {
				return err
			}
			return machines.Server.Recover(ctx)
		})
}

func TestACopyWhoseNodeIsSilentForFiveMinutesFailsAndLeavesNothing(t *testing.T) {
	c := beginSlowCopy(t)
	restore := cut(t, nodeA)
	time.Sleep(5 * time.Minute)
	c.awaitFailure(t, "has not been heard")
	c.takeOver(t, "has not been heard", restore)
}
