package conformance

import (
	"bytes"
	"os"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// RestoredAfterItsScrub stops a Block volume's delete between its scrub and its
// certificate, and writes to it as a backup would. path finds its storage, and
// search counts a canary on the raw disk.
func RestoredAfterItsScrub(t *testing.T, d *rig.Driver, path func(rig.Volume) string, search func(*testing.T, []byte) int) {
	const size = 8 * rig.MiB
	canary := rig.Random(32)
	v := d.MustCreate(t, rig.Block, size)
	d.Fill(t, v, rig.Random(size))
	obstacle := d.Pool().CertificatePath(v.ID)
	rig.Check(t, os.Mkdir(obstacle, 0o700))
	if d.DeleteUntilDone(rig.Context(t), v.ID) == nil {
		t.Fatal("it was released with no certificate")
	}
	rig.Check(t, os.Remove(obstacle))
	rig.Check(t, rig.WriteAt(path(v), bytes.Repeat(canary, size/2/len(canary)), size/2))
	if search(t, canary) == 0 {
		t.Fatal("the search finds nothing even before the delete")
	}
	if c := d.MustDelete(t, v); c.Outcome != certificate.Scrubbed || c.BytesVerified != size {
		t.Errorf("the certificate is %+v", c)
	}
	if n := search(t, canary); n > 0 {
		t.Errorf("%d canaries were freed unscrubbed", n)
	}
}
