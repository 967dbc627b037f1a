//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// pod is a standalone busybox pod that has each of its claims at claim.path.
type pod struct {
	*tenant
	name   string
	node   kube.Node
	claims []claim
}

// runPod is startPod and waitRunning.
func (x *tenant) runPod(name string, node kube.Node, claims ...claim) *pod {
	x.t.Helper()
	p := x.startPod(name, node, claims...)
	p.waitRunning()
	return p
}

// startPod makes the pod, and those of its claims that do not exist yet.
func (x *tenant) startPod(name string, node kube.Node, claims ...claim) *pod {
	x.t.Helper()
	p := &pod{x, name, node, claims}
	p.create(p.object())
	return p
}

// The main process runs whatever is put in /tmp/job, so that it outlives an exec.
const idle = `trap 'exit 0' TERM; mkfifo /tmp/wake; read _ </tmp/wake; . /tmp/job & wait`

func (p *pod) object() *corev1.Pod {
	main := corev1.Container{Name: "main", Image: kube.Busybox, Command: []string{"sh", "-c", idle}}
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: p.name}, Spec: corev1.PodSpec{
		NodeSelector:  map[string]string{corev1.LabelHostname: p.node.Name},
		RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
		// Both save the node time.
		HostNetwork: true, AutomountServiceAccountToken: new(false),
	}}
	for _, c := range p.claims {
		volume := corev1.Volume{Name: c.name}
		if c.ephemeral {
			volume.Ephemeral = &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: c.spec()}}
		} else {
			volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.name}
		}
		object.Spec.Volumes = append(object.Spec.Volumes, volume)
		if c.block {
			main.VolumeDevices = append(main.VolumeDevices, corev1.VolumeDevice{Name: c.name, DevicePath: c.path()})
		} else {
			main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: c.name, MountPath: c.path()})
		}
	}
	object.Spec.Containers = []corev1.Container{main}
	return object
}

func (p *pod) create(object *corev1.Pod) {
	p.t.Helper()
	p.createClaims(p.claims...)
	_, err := p.Client.CoreV1().Pods(p.namespace).Create(p.ctx, object, metav1.CreateOptions{})
	p.check(err)
}

// phase is empty once the pod is gone.
func (p *pod) phase() corev1.PodPhase {
	p.t.Helper()
	object, err := p.Client.CoreV1().Pods(p.namespace).Get(p.ctx, p.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ""
	}
	p.check(err)
	return object.Status.Phase
}

func (p *pod) waitRunning() {
	p.t.Helper()
	p.eventually("pod "+p.name+" runs", func() error {
		if phase := p.phase(); phase != corev1.PodRunning {
			return fmt.Errorf("it is %q", phase)
		}
		return nil
	})
}

// stop deletes the pod and waits until it is gone.
func (p *pod) stop() {
	p.t.Helper()
	p.check(p.Client.CoreV1().Pods(p.namespace).Delete(p.ctx, p.name, metav1.DeleteOptions{}))
	p.waitDeleted()
}

func (p *pod) waitDeleted() {
	p.t.Helper()
	p.eventually("pod "+p.name+" is gone", func() error {
		if phase := p.phase(); phase != "" {
			return fmt.Errorf("it is %s", phase)
		}
		return nil
	})
}

func (p *pod) forceDelete() {
	p.t.Helper()
	p.check(p.Client.CoreV1().Pods(p.namespace).Delete(p.ctx, p.name, *metav1.NewDeleteOptions(0)))
}

// sh runs a script in the pod, with args as $1, $2...
func (p *pod) sh(script string, args ...string) string {
	p.t.Helper()
	return p.must(p.Exec(p.ctx, p.namespace, p.name, "set -o pipefail; "+script, args...))
}

func (p *pod) files() (files []string) {
	for _, c := range p.claims {
		files = append(files, c.file())
	}
	return files
}

// canary is in all that the tenant writes, and nowhere else.
func (x *tenant) canary() string { return "canary-of-" + x.namespace }

// fill writes 256 KiB to each volume, canaries and then bytes of its own, and
// returns the checksums by claim.
func (p *pod) fill() map[string]string {
	p.t.Helper()
	return p.byClaim(p.sh(`(yes "$1" || :) | head -c 196608 >/tmp/canaries; shift
		for f; do
			head -c 65536 /dev/urandom | cat /tmp/canaries - >/tmp/content
			dd if=/tmp/content of="$f" bs=256k conv=notrunc,fsync status=none
			md5sum </tmp/content
		done`, append([]string{p.canary()}, p.files()...)...))
}

// checksums reads back past the cache what fill wrote.
func (p *pod) checksums() map[string]string {
	p.t.Helper()
	return p.byClaim(p.sh(`for f; do dd if="$f" bs=256k count=1 iflag=direct status=none | md5sum; done`, p.files()...))
}

func (p *pod) byClaim(out string) map[string]string {
	p.t.Helper()
	lines := strings.Split(out, "\n")
	if len(lines) != len(p.claims) {
		p.t.Fatalf("pod %s has %d volumes and printed:\n%s", p.name, len(p.claims), out)
	}
	values := map[string]string{}
	for i, c := range p.claims {
		values[c.name] = lines[i]
	}
	return values
}

// wantChecksums compares each volume with what fill wrote to it, or to its source.
// A snapshot is named after its claim.
func (p *pod) wantChecksums(filled map[string]string) {
	p.t.Helper()
	have := p.checksums()
	for _, c := range p.claims {
		want := filled[c.name]
		if source := c.cloneOf + c.restoreOf; source != "" {
			want = filled[source]
		}
		if have[c.name] != want {
			p.t.Errorf("in pod %s, %s has checksum %q, want %q", p.name, c.name, have[c.name], want)
		}
	}
}

// writer syncs one numbered block after another to each volume, behind what fill
// wrote. It goes on after an error, as a careless program would.
const writer = `n=0
while :; do
	n=$((n+1))
	for f in %s; do
		echo "%s $n" | dd of="$f" bs=4k seek=$((63+n)) conv=sync,notrunc,fsync status=none || echo "$f: block $n" >>/tmp/errors
	done
	echo $n >/tmp/next; mv /tmp/next /tmp/written
	sleep 2
done`

// keepWriting starts the writer, and returns once it has written to each volume.
func (p *pod) keepWriting() {
	p.t.Helper()
	p.sh(`printf %s "$1" >/tmp/job; : >/tmp/errors; echo 0 >/tmp/written; echo >/tmp/wake`,
		fmt.Sprintf(writer, strings.Join(p.files(), " "), p.name))
	p.waitWritten()
}

// waitWritten waits for another round without errors, and returns how many there were.
func (p *pod) waitWritten() (blocks int) {
	p.t.Helper()
	out := p.sh(`was=$(cat /tmp/written); for i in $(seq 240); do [ "$(cat /tmp/written)" = "$was" ] || break; sleep 0.5; done
		cat /tmp/errors; [ "$(cat /tmp/written)" != "$was" ] && cat /tmp/written`)
	blocks, err := strconv.Atoi(out)
	if err != nil {
		p.check(errors.New("the writer had I/O errors:\n" + out))
	}
	return blocks
}

// wantBlocks reads back past the cache the first blocks that a pod's writer wrote.
func (p *pod) wantBlocks(by *pod, blocks int) {
	p.t.Helper()
	var want string
	for n := range blocks {
		want += fmt.Sprintf("%s %d,", by.name, n+1)
	}
	out := p.sh(`n=$1; shift; for f; do dd if="$f" bs=4k skip=64 count=$n iflag=direct status=none | tr -d '\000' | tr '\n' ,; echo; done`,
		append([]string{strconv.Itoa(blocks)}, p.files()...)...)
	for name, have := range p.byClaim(out) {
		if have != want {
			p.t.Errorf("in pod %s, %s has the blocks %q, want %q", p.name, name, have, want)
		}
	}
}
