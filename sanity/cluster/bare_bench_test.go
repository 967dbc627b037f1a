//go:build cluster && bench

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// TestAmongManyPVs prints the rows of make bench that need an API server.
func TestAmongManyPVs(t *testing.T) {
	b := newBare(t)
	// The kernel maps more of a binary that the linker has just written.
	testenv.Run(t, "install", rig.Binary(t), b.path("cleanslate"))
	b.Launch = func(argv []string, log io.Writer) (rig.Process, error) {
		return rig.Exec(b.asInPod(append([]string{b.path("cleanslate")}, argv[1:]...)...), log)
	}
	s := newStage(b)
	s.newNamespace("shop")
	var last rig.Volume
	for i := range 1000 {
		last = s.boundVolume("shop", fmt.Sprint("db-", i))
	}
	s.Restart()
	time.Sleep(time.Minute)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	rig.Check(t, err)
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	rig.Check(t, err)
	printRow("the idle driver's resident memory, with 1,000 volumes and their PVs", fmt.Sprintf("%.1f MiB (once)", kib/1024), "under 96 MiB", kib < 96<<10)

	// With no provisioner here, the plugin waits for as long as it is let.
	s.setPhase(last, corev1.VolumeReleased)
	adm := s.operator()
	plan, err := adm.PlanDelete(t.Context(), admin.Selection{Names: []string{last.Name}}, true)
	rig.Check(t, err)
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	lists, gets := s.requestsForPVs("LIST"), s.requestsForPVs("GET")
	if _, err := adm.DeleteAll(ctx, []admin.Volume{plan.Steps[0].Volume}, true); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the wait ended with %v", err)
	}
	lists, gets = s.requestsForPVs("LIST")-lists, s.requestsForPVs("GET")-gets
	printRow("requests for PVs in 30 s of the plugin's wait for a scrub", fmt.Sprintf("%d lists, %d gets by name", lists, gets), "no list that repeats", lists <= 1)
}

func (s stage) requestsForPVs(verb string) (sum int) {
	counter := regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="persistentvolumes".*verb="` + verb + `".*\} (\d+)$`)
	for _, m := range counter.FindAllStringSubmatch(s.kubectl("get", "--raw=/metrics"), -1) {
		n, _ := strconv.Atoi(m[1])
		sum += n
	}
	return sum
}

func printRow(work, figure, target string, met bool) {
	verdict := "yes"
	if !met {
		verdict = "**no**"
	}
	fmt.Printf("| %s | %s |  |  |  | %s | %s |\n", work, figure, target, verdict)
}
