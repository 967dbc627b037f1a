package commands_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const exitInvalid = 2

func wantExit(t *testing.T, r rig.Result, code int, phrases ...string) {
	t.Helper()
	if r.Code != code {
		t.Fatalf("want exit code %d, got %+v", code, r)
	}
	wantText(t, r.Stdout+r.Stderr, phrases...)
}

func TestReclaimNeitherTakesNorSuggestsPoolsAlone(t *testing.T) {
	args := []string{"reclaim", "recycle", "pv0001", "--kubeconfig", os.DevNull}
	for _, flag := range []string{"--pool-dir", "--config", "--state-dir", "--node-id"} {
		wantExit(t, rig.Run(t, append(args, flag, t.TempDir())...), exitInvalid, "unknown flag: "+flag)
	}
	if r := rig.Run(t, args...); !strings.HasSuffix(r.Stderr, "name a cluster with --kubeconfig\n") {
		t.Errorf("%+v", r)
	}
}

func TestAnImportTakesItsAccessModeAndGracePeriod(t *testing.T) {
	d := rig.Start(t, rig.Options{})
	rig.Check(t, os.Mkdir(filepath.Join(d.PoolDir, "old"), 0o755))
	args := []string{"import", "old", "--claim", "shop/db", "--size", "1Gi", "--grace-period", "72h", "--access-mode"}
	wantExit(t, d.Run(t, append(args, "RWX")...), exitInvalid, "ReadWriteMany")
	imported := d.Run(t, append(args, "ReadWriteOncePod")...)
	wantExit(t, imported, 0, "accessModes:\n  - ReadWriteOncePod\n  capacity")

	wantExit(t, d.Run(t, "manifests"), 0, "accessModes:\n  - ReadWriteOncePod\n  capacity")
	wantExit(t, d.Run(t, "manifests", "--access-mode", "ReadWriteOnce,ReadOnlyMany"), 0, "accessModes:\n  - ReadWriteOnce\n  - ReadOnlyMany\n  capacity")

	_, id, _ := strings.Cut(imported.Stdout, "volumeHandle: ")
	rig.WantCode(t, d.Delete(rig.Context(t), strings.Fields(id)[0]), codes.FailedPrecondition, "grace period")
	wantExit(t, d.Run(t, "restore", "shop/db", "--claim", "other"), exitInvalid, "for a cluster")
}
