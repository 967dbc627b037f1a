//go:build cluster && e2e

package cluster

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

var focus = flag.String("focus", "", "run only the specs of Kubernetes' suite that match this `regexp`")

const (
	e2eModule = "sanity/e2e"
	copySpecs = `(?i)snapshot|pvc data source|clone`
)

// leftOut has the specs that do not skip by themselves, and yet cannot run. Classes and specs are patterns.
var leftOut = []exclusion{
	{"", `\[Disruptive\]`, "it restarts the kubelet through SSH"},
	{"", `any volume data source`, "it needs the images of a volume populator"},
	{`^cleanslate-nfs$`, `block volmode.*(single volume from pods on different node|ROX mode)`, "a Block volume serves one node at a time"},
	{`^cleanslate-(nfs|local)$`, `filesystem volmode.*access the volume and its clone`, "a published directory cannot be cloned"},
	{`local|lvm`, `Pre-provisioned Snapshot`, "the content that it writes has no label that names a node, so no snapshotter takes it"},
}

type exclusion struct{ classes, specs, reason string }

func leftOutOf(class string) []exclusion {
	return slices.DeleteFunc(slices.Clone(leftOut), func(e exclusion) bool { return !regexp.MustCompile(e.classes).MatchString(class) })
}

func TestKubernetesStorageSuite(t *testing.T) {
	x := newTenant(t)
	bin := filepath.Join(x.Checkout, "bin", "e2e") // kept, as linking the suite takes a minute
	x.check(os.MkdirAll(bin, 0o755))
	x.buildSuite(bin)
	x.loadStandIns(bin)
	for _, class := range []string{nfsImageClass, localImageClass, nfsClass, localClass} {
		t.Run(class, func(t *testing.T) { newTenant(t).runSuite(bin, class, *focus) })
	}
	for _, class := range []string{"nfs-encrypted", "lvm"} { // which differ from the chart's in how they are copied
		t.Run(class, func(t *testing.T) { newTenant(t).runSuite(bin, class, cmp.Or(*focus, copySpecs)) })
	}
}

func (x *tenant) buildSuite(bin string) {
	for _, args := range [][]string{
		{"go", "-C", e2eModule, "test", "-c", "-o", bin, "."},
		{"go", "-C", e2eModule, "build", "-o", bin, "github.com/onsi/ginkgo/v2/ginkgo"},
		{"env", "CGO_ENABLED=0", "go", "-C", e2eModule, "build", "-o", bin, "./agnhost"},
	} {
		if out, err := x.Command(x.ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
			x.t.Fatalf("%q: %v\n%s", args, err, out)
		}
	}
}

// loadStandIns gives the nodes images of the lab's under the names that the suite pulls.
func (x *tenant) loadStandIns(bin string) {
	agnhost := x.must(x.LoadProgram(x.ctx, filepath.Join(bin, "agnhost"), "pause"))
	// Some specs need GNU dd, and busybox's shell would run its own.
	standIns := map[string]string{"agnhost": agnhost, "busybox": kube.Busybox, "nginx": kube.Busybox, "pause": kube.Pause, "jessie-dnsutils": kube.Tools}
	names, err := x.Command(x.ctx, filepath.Join(bin, "e2e.test"), "-list-images").Output()
	x.check(err)
	for name := range strings.FieldsSeq(string(names)) {
		base, _, _ := strings.Cut(filepath.Base(name), ":")
		if standIns[base] == "" {
			continue
		}
		for _, n := range []kube.Node{x.A, x.B} {
			x.must(n.Run(x.ctx, "ctr", "--namespace=k8s.io", "images", "tag", "--force", standIns[base], name))
		}
	}
}

// spec is the part of Ginkgo's report on one spec that matters here.
type spec struct {
	ContainerHierarchyTexts    []string
	LeafNodeText, State        string
	CapturedGinkgoWriterOutput string
	Failure                    struct{ Message string } // also the reason for a skip
}

func (s spec) name() string {
	return strings.Join(append(s.ContainerHierarchyTexts, s.LeafNodeText), " ")
}

func (s spec) whySkipped(class string) string {
	for _, l := range leftOutOf(class) {
		if regexp.MustCompile(l.specs).MatchString(s.name()) {
			return l.reason
		}
	}
	return cmp.Or(s.Failure.Message, "it is not in focus")
}

func (x *tenant) runSuite(bin, class, focus string) {
	report := filepath.Join(x.t.TempDir(), "report.json")
	procs := "--procs=6"
	if class == "lvm" { // beside other specs, five clones at once have missed the five minutes that a pod gets
		procs = "--procs=1"
	}
	args := []string{procs, "--timeout=3h", "--succinct", "--no-color", "--silence-skips", "--json-report=" + report}
	if focus != "" {
		args = append(args, "--focus="+focus)
	}
	for _, l := range leftOutOf(class) {
		args = append(args, "--skip="+l.specs)
	}
	out, failed := x.Command(x.ctx, filepath.Join(bin, "ginkgo"), append(args, filepath.Join(bin, "e2e.test"), "--", "-provider=skeleton",
		"-storage.testdriver="+filepath.Join(x.Checkout, e2eModule, "drivers", class+".yaml"))...).CombinedOutput()

	var suites []struct{ SpecReports []spec }
	data, err := os.ReadFile(report)
	if err != nil || json.Unmarshal(data, &suites) != nil || len(suites) != 1 {
		x.t.Fatalf("the suite left no report: %v\n%s", failed, out)
	}
	states, skips := map[string]int{}, map[string]int{}
	for _, s := range suites[0].SpecReports {
		switch states[s.State]++; s.State {
		case "passed":
		case "skipped":
			skips[s.whySkipped(class)]++
		default:
			x.t.Errorf("%s: %s: %s\n%s", s.State, s.name(), s.Failure.Message, s.CapturedGinkgoWriterOutput)
		}
	}
	summary := fmt.Sprint(states)
	for _, reason := range slices.Sorted(maps.Keys(skips)) {
		summary += fmt.Sprintf("\n%4d skipped: %s", skips[reason], reason)
	}
	x.t.Log(summary)
	if !x.t.Failed() && (failed != nil || states["passed"] == 0) {
		x.t.Errorf("no spec failed, but the suite did not pass: %v\n%s", failed, out)
	}
}
