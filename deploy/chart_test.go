package deploy

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

var update = flag.Bool("update", false, "write the generated files")

const (
	onNFS      = "--set=nfs.server=nas.example.com,nfs.share=/export/k8s"
	everything = "--values=examples/values.yaml"
)

func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	testenv.NeedTools(t, "helm")
	cmd := exec.CommandContext(t.Context(), "helm", append([]string{"template", "cleanslate", "chart", "--namespace=cleanslate", "--kube-version=1.34.0"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return stderr.String(), err
	}
	return string(out), nil
}

func render(t *testing.T, args ...string) string {
	t.Helper()
	out, err := helm(t, args...)
	if err != nil {
		t.Fatalf("helm %v: %v\n%s", args, err, out)
	}
	return out
}

// objects decodes those of one kind, by name, and fails on a field that the API does not have.
func objects[T any](t *testing.T, manifest, kind string) map[string]T {
	t.Helper()
	found := map[string]T{}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var head metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(document), &head); err != nil {
			t.Fatal(err)
		}
		if head.Kind == kind {
			var object T
			if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil {
				t.Fatalf("%s %s: %v", kind, head.Name, err)
			}
			found[head.Name] = object
		}
	}
	return found
}

// pods gives the templates by component.
func pods(t *testing.T, manifest string) map[string]corev1.PodSpec {
	t.Helper()
	found := map[string]corev1.PodSpec{}
	for _, d := range objects[appsv1.DaemonSet](t, manifest, "DaemonSet") {
		found[d.Spec.Template.Labels[kube.ComponentLabel]] = d.Spec.Template.Spec
	}
	for _, d := range objects[appsv1.Deployment](t, manifest, "Deployment") {
		found[d.Spec.Template.Labels[kube.ComponentLabel]] = d.Spec.Template.Spec
	}
	return found
}

func keys[T any](m map[string]T) string {
	var all []string
	for key := range m {
		all = append(all, key)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestValuesGiveTheirDriversAndClasses(t *testing.T) {
	for _, c := range []struct {
		args                []string
		components, classes string
	}{
		{nil, "local", "cleanslate-local cleanslate-local-image"},
		{[]string{onNFS}, "nfs-controller nfs-node", "cleanslate-nfs cleanslate-nfs-image"},
		{[]string{`--set-json=pools=[{"name":"a","nfs":{"server":"::1","share":"/a: #b"},"scrub":{"bytesPerSecond":52428800}}]`}, "nfs-controller nfs-node", ""},
		{
			[]string{everything, "--set=openshift=true,createNamespace=true,snapshots.nfs=true,snapshots.local=true,monitoring.podMonitor=true,monitoring.prometheusRule=true,monitoring.labels.a=b"},
			"local nfs-controller nfs-node", "cleanslate-local cleanslate-local-image cleanslate-nfs cleanslate-nfs-image encrypted thick",
		},
	} {
		manifest := render(t, c.args...)
		if got := keys(pods(t, manifest)); got != c.components {
			t.Errorf("%v gives components %q, want %q", c.args, got, c.components)
		}
		classes := objects[storagev1.StorageClass](t, manifest, "StorageClass")
		if got := keys(classes); got != c.classes {
			t.Errorf("%v gives classes %q, want %q", c.args, got, c.classes)
		}
		drivers := objects[storagev1.CSIDriver](t, manifest, "CSIDriver")
		for name, class := range classes {
			_, installed := drivers[class.Provisioner]
			if _, err := volume.ParseClass(class.Parameters); err != nil || !installed || len(class.Annotations) > 0 {
				t.Errorf("class %s: parameters: %v; driver installed: %v; annotations: %v", name, err, installed, class.Annotations)
			}
		}
		configuredPools(t, manifest)
	}
}

func TestTheLocalImageClassYieldsToOneOfThatNameInTheValues(t *testing.T) {
	const name = "cleanslate-local-image"
	builtIn := map[string]string{"pool": "local", "backing": "image", "csi.storage.k8s.io/fstype": "ext4"}
	for classes, want := range map[string]map[string]string{
		`{}`: builtIn,
		`{"other": {"parameters": {"pool": "local"}}}`:                            builtIn,
		`{"` + name + `": {"annotations": {"a": "b"}}}`:                           builtIn,
		`{"` + name + `": {"parameters": {"pool": "local", "backing": "image"}}}`: {"pool": "local", "backing": "image"},
	} {
		manifest := render(t, "--set-json=storageClasses="+classes)
		if got := objects[storagev1.StorageClass](t, manifest, "StorageClass")[name].Parameters; !maps.Equal(got, want) {
			t.Errorf("with %s the parameters are %v, want %v", classes, got, want)
		}
	}
}

func configuredPools(t *testing.T, manifest string) []config.Pool {
	t.Helper()
	text := objects[corev1.ConfigMap](t, manifest, "ConfigMap")["cleanslate-config"].Data["config.yaml"]
	c, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatalf("the driver refuses this config: %v\n%s", err, text)
	}
	return c.Pools
}

func TestAnNFSPoolTakesEachLimitThatItDoesNotSet(t *testing.T) {
	for own, want := range map[string]config.Scrub{
		``:                                  {BytesPerSecond: 50 << 20, Concurrency: 2},
		`,"scrub":{"concurrency":1}`:        {BytesPerSecond: 50 << 20, Concurrency: 1},
		`,"scrub":{"bytesPerSecond":"1Mi"}`: {BytesPerSecond: 1 << 20, Concurrency: 2},
		`,"scrub":{"bytesPerSecond":0}`:     {Concurrency: 2},
	} {
		manifest := render(t, `--set-json=pools=[{"name":"a","nfs":{"server":"nas","share":"/a"}`+own+`}]`)
		if got := configuredPools(t, manifest)[0].Scrub; got != want {
			t.Errorf("with %q the limits are %+v, want %+v", own, got, want)
		}
	}
}

func TestPodsShareOnlyTheKubeletDirectory(t *testing.T) {
	ports := map[int32]bool{}
	for component, pod := range pods(t, render(t, everything, "--set=kubeletDir=/var/lib/k0s/kubelet/")) {
		driver := pod.Containers[0]
		if driver.Name != kube.Container || !pod.HostNetwork || ports[driver.Ports[0].ContainerPort] {
			t.Errorf("%s: container %s, host network %v, ports %v", component, driver.Name, pod.HostNetwork, driver.Ports)
		}
		ports[driver.Ports[0].ContainerPort] = true
		var shared []string
		for _, m := range driver.VolumeMounts {
			if m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional {
				shared = append(shared, m.MountPath)
			}
		}
		want := []string{"/var/lib/k0s/kubelet"}
		if component == kube.NFSController {
			want = nil
		} else if !slices.Contains(driver.Args, "--kubelet-dir="+want[0]) {
			t.Errorf("%s does not check its targets: %v", component, driver.Args)
		}
		if !slices.Equal(shared, want) {
			t.Errorf("%s shares mounts under %v, want %v", component, shared, want)
		}
	}
}

func TestGracePeriodChangesNoClass(t *testing.T) {
	const only = "--show-only=templates/classes.yaml"
	if render(t, everything, only, "--set=gracePeriod=8784h") != render(t, everything, only, "--set=gracePeriod=") {
		t.Error("an upgrade would have to change an immutable class")
	}
	all := pods(t, render(t, everything))
	for _, component := range []string{kube.Local, kube.NFSController} {
		if args := all[component].Containers[0].Args; !slices.Contains(args, "--grace-period=72h") {
			t.Errorf("%s has no grace period: %v", component, args)
		}
	}
}

func TestSnapshotsFollowTheClustersCRDs(t *testing.T) {
	if strings.Contains(render(t, onNFS), "csi-snapshotter") {
		t.Error("a snapshotter is installed on a cluster without the CRDs")
	}
	with := render(t, onNFS, "--api-versions=snapshot.storage.k8s.io/v1", "--include-crds")
	if !strings.Contains(with, "csi-snapshotter") || !strings.Contains(with, "kind: VolumeSnapshotClass") || strings.Contains(with, "group: snapshot") {
		t.Error("want a snapshotter and its class, and none of their CRDs")
	}
}

func TestOptionsAddARetainingSnapshotClassADashboardAndADeadline(t *testing.T) {
	plain := render(t, onNFS, "--set=snapshots.nfs=true")
	with := render(t, onNFS, "--set=snapshots.nfs=true,snapshots.retainClass=true,monitoring.dashboard=true,monitoring.erasureDeadline=7d")
	for _, text := range []string{"name: cleanslate-nfs-retain", "deletionPolicy: Retain", `grafana_dashboard: "1"`, "--erasure-deadline=168h"} {
		if strings.Contains(plain, text) || !strings.Contains(with, text) {
			t.Errorf("want %q only with the options", text)
		}
	}
	if dashboard := objects[corev1.ConfigMap](t, with, "ConfigMap")["cleanslate-dashboard"].Data["cleanslate.json"]; !json.Valid([]byte(dashboard)) {
		t.Errorf("the dashboard is\n%s", dashboard)
	}
}

func TestKeysOutliveTheReleaseAndStayOutOfReach(t *testing.T) {
	manifest := render(t, everything)
	if got := objects[corev1.Namespace](t, manifest, "Namespace")["cleanslate-keys"].Annotations; got["helm.sh/resource-policy"] != "keep" {
		t.Errorf("uninstalling would delete the keys: %v", got)
	}
	if got := keys(objects[corev1.Secret](t, manifest, "Secret")); got != "" {
		t.Errorf("the release owns Secrets %s", got)
	}
	roles := objects[rbacv1.ClusterRole](t, manifest, "ClusterRole")
	// The NFS node may read a volume's key by its name, to copy it, and never the signing key.
	inKeys := objects[rbacv1.Role](t, manifest, "Role")["cleanslate-nfs-node"]
	if inKeys.Namespace != "cleanslate-keys" || len(inKeys.Rules) != 1 || !slices.Equal(inKeys.Rules[0].Verbs, []string{"get"}) {
		t.Errorf("beside the keys, the NFS node has the Role %v", inKeys)
	}
	own := slices.DeleteFunc(strings.Split(manifest, "\n---\n"), func(document string) bool { return strings.Contains(document, `namespace: "cleanslate-keys"`) })
	roles["the NFS node's Role"] = rbacv1.ClusterRole{Rules: objects[rbacv1.Role](t, strings.Join(own, "\n---\n"), "Role")["cleanslate-nfs-node"].Rules}
	for name, role := range roles {
		if len(role.Rules) == 0 || slices.ContainsFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "secrets") }) {
			t.Errorf("%s has rules %v", name, role.Rules)
		}
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"nfs.server=nas":                     "nfs.share",
		"nfs.server=nas,nfs.share=export":    "share",
		"nfs.sever=nas":                      "sever",
		"certificates.keepFor=0d":            "keepFor",
		"certificates.keepFor=12m":           "keepFor",
		"certificates.keepFor=1y":            "keepFor",
		"gracePeriod=3d":                     "gracePeriod",
		"gracePeriod=8784h1s":                "366 days",
		"kubeletDir=kubelet":                 "kubeletDir",
		"local.enabled=false":                "no pool",
		"local.directory=/var/lib":           "stateDir is inside",
		"storageClasses.a.parameters.pool=b": "one of local",
		"storageClasses.a.parameters.pool=local,storageClasses.a.parameters.encrypted=true": "encryption.enabled",
		"encryption.enabled=true,encryption.keysNamespace=cleanslate":                       "of its own",
		"nfs.server=nas,nfs.share=/a,recycler.pool=b":                                       "recycler.pool",
	} {
		if out, err := helm(t, "--set="+values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: want a refusal that says %q, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestGeneratedFilesAreUpToDate(t *testing.T) {
	// Releases of Helm differ in the empty lines that they leave.
	tidy := func(text string) string {
		return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }), "\n") + "\n"
	}
	const noCRD = "--set=certificates.installCRD=false" // or `kubectl delete -f` would take the copies with the driver
	for file, text := range map[string]string{
		"manifests/namespace.yaml": render(t, "--set=createNamespace=true", "--show-only=templates/namespaces.yaml"),
		"manifests/local.yaml":     render(t, noCRD),
		"manifests/crd.yaml":       render(t, "--show-only=templates/erasurecertificates.yaml", "--kube-version=1.30.0"),
		"manifests/nfs.yaml":       render(t, onNFS, noCRD),
	} {
		want := "# Generated by `go generate ./deploy`.\n" + tidy(text)
		if *update {
			if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, _ := os.ReadFile(file); string(got) != want {
			t.Errorf("%s is out of date: run `go generate ./deploy`", file)
		}
	}
}

func TestDeclarationsReachEveryPoolAndOnlyWhenSet(t *testing.T) {
	pools := configuredPools(t, render(t, onNFS, "--set=local.enabled=true,clusterName=prod: eu,organization=A & B,nfs.asset=NAS-7,local.dataCategory=internal"))
	for i, want := range []certificate.Declared{{DataCategory: "internal"}, {Asset: "NAS-7"}} {
		if want.Cluster, want.Organization = "prod: eu", "A & B"; pools[i].Declared != want {
			t.Errorf("pool %s has %+v", pools[i].Name, pools[i].Declared)
		}
	}
	// During an upgrade, the agent in a pod of the released version reads the new file.
	text := objects[corev1.ConfigMap](t, render(t, onNFS, "--set=local.enabled=true"), "ConfigMap")["cleanslate-config"].Data["config.yaml"]
	for _, key := range []string{"clusterName", "organization", "asset", "dataCategory"} {
		if strings.Contains(text, key) {
			t.Errorf("the config has the empty key %s", key)
		}
	}
}

func TestOnlyAChartThatExpiresCopiesMayDeleteThem(t *testing.T) {
	// The first is what `--reuse-values` from the released chart gives.
	for values, flag := range map[string]string{"certificates=null": "", "certificates.keepFor=400d": "9600h", "certificates.keepFor=720h": "720h"} {
		manifest := render(t, everything, "--set="+values)
		if crd := strings.Index(manifest, "name: erasurecertificates.cleanslate.io"); crd < 0 || !strings.Contains(manifest[crd:crd+300], "helm.sh/resource-policy: keep") {
			t.Errorf("%s gives no CRD that outlasts the release", values)
		}
		for _, component := range []string{kube.Local, kube.NFSController} {
			mayDelete := slices.ContainsFunc(objects[rbacv1.ClusterRole](t, manifest, "ClusterRole")["cleanslate-"+component].Rules, func(r rbacv1.PolicyRule) bool {
				return slices.Contains(r.Resources, "erasurecertificates") && slices.Contains(r.Verbs, "delete")
			})
			if args := pods(t, manifest)[component].Containers[0].Args; mayDelete != (flag != "") || mayDelete != slices.Contains(args, "--keep-certificate-copies="+flag) {
				t.Errorf("with %s, %s may delete copies: %t, and has %q", values, component, mayDelete, args)
			}
		}
	}
}
