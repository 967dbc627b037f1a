//go:build lab

package guest

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// releasedVariable names the released program, where the checkout has its history.
const releasedVariable = "CLEANSLATE_RELEASED_BINARY"

// runReleased restarts the driver as the released program, or as the present one.
func (c *cutter) runReleased(yes bool) {
	if c.Binary = ""; yes {
		if c.Binary = os.Getenv(releasedVariable); c.Binary == "" {
			testenv.Missing(c.t, "a checkout whose history has the released commit")
		}
	}
	c.Restart()
}

// isEncryptedLV picks the one kind of volume that the released program does not know.
func (c *cutter) isEncryptedLV(k rig.Kind) bool {
	return k.Parameters != nil && strings.Contains(c.t.Name(), "lvm")
}

func TestAfterARollbackAPublishedVolumeCanBeUnpublishedPublishedAndDeleted(t *testing.T) {
	eachCutter(t, []string{"local/ext4", "local/block-encrypted", "nfs/block", "lvm/ext4", "lvm/block-encrypted"}, func(c *cutter, k rig.Kind) {
		t, v, data := c.t, c.MustCreate(c.t, k, 0), canaries(rig.MiB)
		target := c.MustPublish(t, v)
		rig.Write(t, v, target, data)
		snapshot := c.MustSnapshot(t, v)

		c.runReleased(true)
		if err := c.Publish(rig.Context(t), v, target); c.isEncryptedLV(k) {
			rig.WantCode(t, err, codes.InvalidArgument, "only images are encrypted")
		} else {
			rig.Check(t, err)
		}
		rig.WantData(t, v, target, data)
		c.MustUnpublish(t, v, target)
		c.CheckNoLeaks(t)
		if c.isEncryptedLV(k) {
			rig.WantCode(t, c.Publish(rig.Context(t), v, target), codes.InvalidArgument, "only images are encrypted")
			c.runReleased(false)
		}
		c.WantFilled(t, v, data)
		c.MustDeleteSnapshot(t, snapshot)
		c.MustDelete(t, v)
		c.wantNothingLeft()
	})
}

func TestAVolumeThatTheReleasedProgramMountedSaysWhyItIsNotCut(t *testing.T) {
	eachCutter(t, []string{"local/block", "nfs/ext4"}, func(c *cutter, k rig.Kind) {
		if c.runReleased(true); c.isEncryptedLV(k) {
			_, err := c.Create(rig.Context(c.t), rig.Request{Name: rig.NewName(), Kind: k, Size: k.SmallSize()})
			rig.WantCode(c.t, err, codes.InvalidArgument, "cannot be encrypted")
			return
		}
		t, v, data := c.t, c.MustCreate(c.t, k, 0), canaries(rig.MiB)
		target := c.MustPublish(t, v)
		rig.Write(t, v, target, data)

		c.runReleased(false)
		second := c.MustPublish(t, v)
		rig.WantData(t, v, second, data)
		_, err := c.Snapshot(rig.Context(t), "waits", v.ID, nil)
		rig.WantCode(t, err, codes.FailedPrecondition, "older release", "restart the pod", "until the volume is idle")
		_, err = c.Snapshot(rig.Context(t), "never", v.ID, map[string]string{"waitForIdle": "false"})
		rig.WantCode(t, err, codes.FailedPrecondition, "older release", "is not taken again")
		if n := len(c.Pool().Certificates(t)); n > 0 {
			t.Errorf("the refusals left %d certificates", n)
		}

		c.MustUnpublish(t, v, second)
		c.MustUnpublish(t, v, target)
		c.wantFailedForGood("never", v, "waitForIdle")
		target = c.MustPublish(t, v)
		id, err := c.Snapshot(rig.Context(t), "waits", v.ID, nil)
		rig.Check(t, err)
		c.MustUnpublish(t, v, target)
		c.wantRestored(v, id, data)
	})
}
