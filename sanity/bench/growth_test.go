//go:build bench

package bench

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// These rows show how a cost grows with the volumes and certificates that it is not about.

// driverTime is the processor time that the driver uses while fn runs.
func driverTime(t *testing.T, d *rig.Driver, fn func()) time.Duration {
	used := func() (sum time.Duration) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", d.PID()))
		for _, path := range threads {
			var ran time.Duration
			text, _ := os.ReadFile(path) // the thread may have ended
			_, _ = fmt.Sscan(string(text), &ran)
			sum += ran
		}
		return sum
	}
	before := used()
	fn()
	return used() - before
}

func timeOurs(t *testing.T, d *rig.Driver, args ...string) (s series) {
	for range 3 * *repeats {
		s.addTime(timeCommand(t, rig.Binary(t), append(args, d.PoolArgs()...)...))
	}
	return s
}

func TestManyPublished(t *testing.T) {
	testenv.NeedLoop(t)
	const watchInterval = 30 * time.Second
	d, targets := localDriver(t), map[string]rig.Volume{}
	counts := [2]int{scaled(20), 10 * scaled(20)}
	var stats, watcher, listing [2]series
	for i, count := range counts {
		for len(targets) < count {
			v := d.MustCreate(t, rig.Block, rig.MiB)
			targets[d.MustPublish(t, v)] = v
		}
		for range 3 * *repeats {
			stats[i].addTime(driverTime(t, d, func() {
				for target, v := range targets {
					_, err := d.NodeClient.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.ID, VolumePath: target})
					rig.Check(t, err)
				}
			}))
		}
		listing[i] = timeOurs(t, d, "volumes")
		d.Restart() // so that the next round is due at a known time
		time.Sleep(watchInterval - 2*time.Second)
		watcher[i].addTime(driverTime(t, d, func() { time.Sleep(6 * time.Second) }))
	}
	many, few := fmt.Sprintf(" with %d published volumes", counts[1]), fmt.Sprint("with ", counts[0])
	printComparison("the processor time of a round of stats"+many, stats[1], few, stats[0], timeAtMost(12))
	printComparison("the same of the lock watcher"+many, watcher[1], few, watcher[0], timeAtMost(12))
	printComparison("`volumes`"+many, listing[1], few, listing[0], timeAtMost(12))
	for target, v := range targets {
		d.MustUnpublish(t, v, target)
	}
}

func TestManyCertificates(t *testing.T) {
	d := localDriver(t)
	kind := rig.Directory.With("csi.storage.k8s.io/pvc/namespace", "shop").With("csi.storage.k8s.io/pvc/name", "db")
	v, err := d.Create(rig.Context(t), rig.Request{Kind: kind, Name: "pvc-5db434ff-7f25-43e9-bbde-019d6347e13a"})
	rig.Check(t, err)
	c := d.MustDelete(t, v)
	key, err := certificate.KeyFile(filepath.Join(d.StateDir, "signing-key.pem")).Load()
	rig.Check(t, err)
	have := 1
	fillTo := func(count int) {
		rig.Check(t, inParallel(count-have, 2, func(n int) error {
			other := c
			other.Volume, other.Claim = fmt.Sprintf("pvc-%036d", have+n), fmt.Sprint("claim-", have+n)
			other.ID = record.NewID(certificate.PoolIdentity(c.ID), record.KindVolume, other.Volume).String()
			signed, err := certificate.Sign(other, key)
			if err != nil {
				return err
			}
			return os.WriteFile(d.Pool().CertificatePath(other.ID), signed, 0o644)
		}))
		have = count
		settle(t, d.PoolDir)
	}
	commands := [][]string{{"explain", c.Volume}, {"certificates", "show", c.Volume}, {"explain", "shop/db"}}
	counts := [2]int{scaled(200), scaled(20_000)}
	var times [2][]series
	for i, count := range counts {
		fillTo(count)
		for _, args := range commands {
			times[i] = append(times[i], timeOurs(t, d, args...))
		}
	}
	for i, name := range []string{"`explain` of one volume", "`certificates show` of one volume", "`explain` of a claim that is gone"} {
		g := timeAtMost(1.5)
		if i == 2 {
			g = forScale
		}
		printComparison(name+", among "+countText(counts[1])+" certificates", times[1][i], "among "+countText(counts[0]), times[0][i], g)
	}
	fillTo(scaled(100_000))
	var peak series
	peak.add(agentsPeak(t, d, have), "MiB")
	printMemory("the agent's peak resident memory, for a report or an export of "+countText(have)+" certificates", peak, 64)
}

// agentsPeak reads the agent's peak at each write of its reply, which waits for us.
func agentsPeak(t *testing.T, d *rig.Driver, certificates int) (peak float64) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	argv := append([]string{"sh", "-c", `echo $$ >"$0"; exec "$@"`, pidFile, installed(t)}, d.AgentArgs()[1:]...)
	request := api.Request{Op: api.Survey, Volumes: true, Certificates: &audit.Filter{}}
	reply, err := api.Exchange(func(out io.Writer) error {
		return rig.RunAgent(t.Context(), argv, request.Input(), io.MultiWriter(onWrite(func() {
			pid, _ := os.ReadFile(pidFile)
			if status, err := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/status"); err == nil {
				peak = max(peak, statusField(status, "VmHWM"))
			}
		}), out))
	}, nil)
	if err != nil || len(reply.Pools[0].Certificates) != certificates || peak == 0 {
		t.Fatalf("the agent sent not all certificates, or had no peak: %v", err)
	}
	return peak
}

type onWrite func()

func (f onWrite) Write(data []byte) (int, error) { f(); return len(data), nil }
