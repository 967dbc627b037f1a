package cli

import (
	"io"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// ShowCertificate puts a certificate into words. It checks no signature.
func ShowCertificate(w io.Writer, c certificate.Certificate) {
	t := newTable(w)
	defer t.end()
	t.field("Certificate", c.ID)
	t.field("Of", c.Kind+" "+c.Volume)
	if c.Claim != "" {
		t.field("Claim", c.Namespace+"/"+c.Claim)
	}
	t.field("Organization", c.Organization)
	t.field("Cluster", c.Cluster)
	t.field("Pool", c.Pool)
	t.field("Location", c.Location)
	t.field("Unused copy of", c.UnusedCopyOf)
	t.field("Imported from", c.ImportedFrom)
	t.field("Backing", c.Backing)
	t.field("Node", c.Node)
	for _, m := range c.Media {
		t.field("Medium", m.String())
	}
	t.field("Asset", c.Asset)
	t.field("Data category", c.DataCategory)
	showHistory(t, c)
	showResult(t, c)
	for _, r := range c.MayRemain {
		t.field("May remain", r.Text)
	}
	for _, copied := range c.Copies {
		t.field("Copied to", copied.Kind+" "+copied.Name)
	}
	if c.Successor.ID != "" {
		t.field("Moved to", c.Successor.Kind+" "+c.Successor.Name)
	}
	t.field("Backups, as declared", c.BackupRetention)
	t.field("Last backup expires", c.BackupsExpire)
	t.field("Issued by", c.Tool.String())
	t.field("Signed by key", c.KeyID)
}

func showHistory(t table, c certificate.Certificate) {
	t.field("Delete requested", timeText(c.DeleteRequested))
	for _, h := range c.Holds {
		t.field("On hold", h.String())
	}
	t.field("Grace period", c.Grace.String())
	t.field("Started", timeText(c.Started))
	t.field("Finished", timeText(c.Finished))
	t.field("Attempts", c.AttemptsText())
	if c.HistoryIncomplete {
		t.field("History", "incomplete, as some of the volume's notes were damaged")
	}
}

func showResult(t table, c certificate.Certificate) {
	t.field("Result", c.Verdict())
	t.field("Outcome", string(c.Outcome))
	t.field("Assurance", c.AssuranceText())
	t.field("Method", string(c.Method))
	t.field("Nearest NIST term", string(c.NearestCategory()))
	t.field("Overwritten", c.Amount(c.BytesOverwritten, c.FilesOverwritten))
	t.field("Read back", c.Amount(c.BytesVerified, c.FilesVerified))
	t.field("Free space", c.Sweep.String())
	t.field("Checked", c.VerifiedBy().String())
	t.field("Encryption", c.Encryption.String())
	if c.KeyDestroyed {
		t.field("Volume key", "destroyed")
	}
	t.field("Reason", c.Reason)
}
