package recycler

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/incluster"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// These tests stage the races and API faults that a real cluster does not
// produce on demand. The suite in sanity runs the rest on one.

func release(pv *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) *corev1.PersistentVolume {
	pv.UID, pv.Status.Phase, pv.Spec.PersistentVolumeReclaimPolicy = "pv-uid", corev1.VolumeReleased, policy
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "tenant", Name: "data", UID: "claim-uid"}
	return pv
}

func optedIn() *corev1.PersistentVolume {
	pv := release(nfsPV("pv", server, "/static/a"), corev1.PersistentVolumeReclaimRetain)
	pv.Labels = map[string]string{kube.ReclaimLabel: kube.ReclaimRecycle}
	pv.Annotations = map[string]string{boundByController: "yes"}
	return pv
}

func fail(client *fake.Clientset, verb, resource string) {
	client.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("injected")
	})
}

func podStarted(when time.Time) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: "db", UID: "pod-uid"}}
	pod.Spec.NodeName, pod.Status.StartTime = "a", &metav1.Time{Time: when}
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	return pod
}

// reconcileOnce reports whether a scrub was asked for, and the PV afterwards.
func reconcileOnce(t *testing.T, client *fake.Clientset, scrub func() (certificate.Outcome, error)) (asked bool, pv *corev1.PersistentVolume) {
	t.Helper()
	c := incluster.New(t.Context(), client, "cleanslate")
	r, err := New(c, "nas", pools, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	_ = r.reconcile(t.Context(), "pv", func(context.Context, string, volume.Tenancy) (certificate.Certificate, error) {
		asked = true
		outcome, err := scrub()
		return certificate.Certificate{ID: "proof", Outcome: outcome}, err
	}, c.Reporter(t.Context(), "a", false))
	if pv, err = c.LivePV(t.Context(), "pv"); err != nil {
		t.Fatal(err)
	}
	return asked, pv
}

func scrubbed() (certificate.Outcome, error) { return certificate.Scrubbed, nil }

func TestRecyclerScrubsOnlyAnEndedTenancy(t *testing.T) {
	now := time.Now()
	successor := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: "data", UID: "later", CreationTimestamp: metav1.NewTime(now)}}
	claim := successor.DeepCopy()
	claim.UID = "claim-uid"
	for name, c := range map[string]struct {
		change func(*corev1.PersistentVolume)
		others []runtime.Object
		fault  string
		want   bool
	}{
		"released":                 {want: true},
		"a later claim's pod":      {others: []runtime.Object{successor, podStarted(now.Add(time.Minute))}, want: true},
		"no label":                 {change: func(pv *corev1.PersistentVolume) { pv.Labels = nil }},
		"a misspelt label":         {change: func(pv *corev1.PersistentVolume) { pv.Labels[kube.ReclaimLabel] = "keep" }},
		"another policy":           {change: func(pv *corev1.PersistentVolume) { pv.Spec.PersistentVolumeReclaimPolicy = "Recycle" }},
		"bound":                    {change: func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound }},
		"reserved anew":            {change: func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "" }},
		"its claim lives":          {others: []runtime.Object{claim}},
		"a pod outlived the claim": {others: []runtime.Object{podStarted(now)}},
		"and the name came back":   {others: []runtime.Object{successor, podStarted(now.Add(-time.Minute))}},
		"a PV inside it":           {others: []runtime.Object{nfsPV("inner", server, "/static/a/b")}},
		"pods cannot be listed":    {fault: "pods"},
		"claims cannot be read":    {fault: "persistentvolumeclaims"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pv := optedIn()
			if c.change != nil {
				c.change(pv)
			}
			client := fake.NewSimpleClientset(append(c.others, pv)...)
			fail(client, "*", c.fault)
			asked, pv := reconcileOnce(t, client, scrubbed)
			if freed := pv.Spec.ClaimRef == nil; asked != c.want || freed != c.want {
				t.Errorf("scrubbed: %v, handed on: %v; want both %v", asked, freed, c.want)
			}
		})
	}
}

func TestRecyclerListsANamespacesPodsOnceWhileItWaitsForOne(t *testing.T) {
	client := fake.NewClientset(optedIn(), podStarted(time.Now()))
	r, err := New(incluster.New(t.Context(), client, "cleanslate"), "nas", pools, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for range 10 {
		if _, err := r.ended(t.Context(), optedIn()); !errors.Is(err, volume.ErrWaiting) {
			t.Fatalf("with its pod there: %v", err)
		}
	}
	if err := client.CoreV1().Pods("tenant").Delete(t.Context(), "db", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	if _, err := r.ended(t.Context(), optedIn()); err != nil {
		t.Errorf("with its pod gone: %v", err)
	}
	if lists := slices.DeleteFunc(client.Actions(), func(a clienttesting.Action) bool { return !a.Matches("list", "pods") }); len(lists) != 1 {
		t.Errorf("it listed the pods %d times", len(lists))
	}
}

func TestRecyclerHandsOnOnlyWhatItScrubbed(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*corev1.PersistentVolume)
		outcome   certificate.Outcome
		err       error
	}{
		"the scrub fails":        {outcome: certificate.Scrubbed, err: errors.New("injected")},
		"the scrub is abandoned": {outcome: certificate.Abandoned},
		"the PV is replaced":     {outcome: certificate.Scrubbed, meanwhile: func(pv *corev1.PersistentVolume) { pv.UID = "later" }},
		"another claim ends":     {outcome: certificate.Scrubbed, meanwhile: func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "later" }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := fake.NewSimpleClientset(optedIn())
			asked, pv := reconcileOnce(t, client, func() (certificate.Outcome, error) {
				if pv := optedIn(); c.meanwhile != nil {
					c.meanwhile(pv)
					if _, err := client.CoreV1().PersistentVolumes().Update(t.Context(), pv, metav1.UpdateOptions{}); err != nil {
						t.Fatal(err)
					}
				}
				return c.outcome, c.err
			})
			if !asked || pv.Spec.ClaimRef == nil {
				t.Errorf("scrub asked for: %v; claimRef: %v", asked, pv.Spec.ClaimRef)
			}
		})
	}
}

func TestRecyclerTellsOfAReleasedPVThatItMayNotScrub(t *testing.T) {
	inner := nfsPV("inner", server, "/static/a/b")
	for name, c := range map[string]struct {
		change func(*corev1.PersistentVolume)
		others []runtime.Object
		scrub  error
		want   bool
	}{
		"it holds what may be a pool": {scrub: problem.Refused, want: true},
		"a pod outlived the claim":    {others: []runtime.Object{podStarted(time.Now())}, want: true},
		"a PV inside it":              {others: []runtime.Object{inner}, want: true},
		"that, while it is bound":     {others: []runtime.Object{inner}, change: func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound }},
		"opted out":                   {change: func(pv *corev1.PersistentVolume) { pv.Labels = nil }},
		"on hold":                     {scrub: problem.Refused.Errorf("%w", volume.ErrWaiting)},
		"being scrubbed":              {scrub: problem.InProgress},
		"scrubbed":                    {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pv := optedIn()
			if c.change != nil {
				c.change(pv)
			}
			cluster := incluster.New(t.Context(), fake.NewSimpleClientset(append(c.others, pv)...), "cleanslate")
			r, err := New(cluster, "nas", pools, t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			told := false
			r.Blocked = func(pool, pv string) { told = pool == "nas" && pv == "pv" }
			err = r.reconcile(t.Context(), "pv", func(context.Context, string, volume.Tenancy) (certificate.Certificate, error) {
				return certificate.Certificate{Outcome: certificate.Scrubbed}, c.scrub
			}, cluster.Reporter(t.Context(), "a", false))
			if told != c.want {
				t.Errorf("told: %v, after %v", told, err)
			}
		})
	}
}

func TestRecyclerKeepsAnOperatorsReservation(t *testing.T) {
	pv := optedIn()
	pv.Annotations = nil
	_, pv = reconcileOnce(t, fake.NewSimpleClientset(pv), scrubbed)
	if kube.ClaimOf(pv) != (record.Claim{Namespace: "tenant", Name: "data"}) || pv.Annotations[kube.CertificateAnnotation] != "proof" {
		t.Errorf("claimRef %v, annotations %v", pv.Spec.ClaimRef, pv.Annotations)
	}
}

func TestRecyclerDeletesAPVThatAsksForIt(t *testing.T) {
	pv := optedIn()
	pv.Labels[kube.ReclaimLabel] = kube.ReclaimDelete
	if asked, pv := reconcileOnce(t, fake.NewSimpleClientset(pv), scrubbed); !asked || pv != nil {
		t.Errorf("scrub asked for: %v; PV: %v", asked, pv)
	}
}

func TestRecyclerKeepsAClaimedPVUntilItsCertificate(t *testing.T) {
	bound := func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound }
	deleted := func(pv *corev1.PersistentVolume) { pv.DeletionTimestamp = new(metav1.Now()) }
	for name, c := range map[string]struct {
		change        func(*corev1.PersistentVolume)
		outcome       certificate.Outcome // "" if the scrub fails
		before, after bool
	}{
		"bound":                 {change: bound, after: true},
		"deleted while bound":   {change: func(pv *corev1.PersistentVolume) { bound(pv); deleted(pv) }, before: true, after: true},
		"deleted, not scrubbed": {change: deleted, before: true, after: true},
		"deleted and scrubbed":  {change: deleted, outcome: certificate.Scrubbed, before: true},
		"deleted and abandoned": {change: deleted, outcome: certificate.Abandoned, before: true},
		"abandoned":             {outcome: certificate.Abandoned, before: true, after: true},
		"recycled":              {outcome: certificate.Scrubbed, before: true},
		"opted out":             {change: func(pv *corev1.PersistentVolume) { pv.Labels = nil }, before: true},
		"unclaimed":             {change: func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil }, before: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pv := optedIn()
			if c.change != nil {
				c.change(pv)
			}
			if c.before {
				pv.Finalizers = []string{kube.RecyclerFinalizer}
			}
			_, pv = reconcileOnce(t, fake.NewSimpleClientset(pv), func() (certificate.Outcome, error) {
				if c.outcome == "" {
					return "", errors.New("injected")
				}
				return c.outcome, nil
			})
			if kube.HasRecyclerFinalizer(pv) != c.after {
				t.Errorf("the finalizers are %q", pv.Finalizers)
			}
		})
	}
}

func TestATurnThatEndsInsideAPoolCallIsNoFailure(t *testing.T) {
	for name, c := range map[string]struct {
		answers []error // one for each turn, given as it ends
		want    error
	}{
		"the scrub goes on":      {[]error{problem.InProgress}, problem.InProgress},
		"the scrub ends with it": {[]error{problem.Unavailable, nil}, nil},
		"the pool hangs":         {[]error{problem.Unavailable, problem.Unavailable}, problem.Unavailable},
	} {
		synctest.Test(t, func(t *testing.T) {
			turns := 0
			_, err := new(Recycler).takeTurn(t.Context(), volume.Tenancy{}, func(ctx context.Context, _ string, _ volume.Tenancy) (certificate.Certificate, error) {
				<-ctx.Done()
				turns++
				return certificate.Certificate{}, c.answers[turns-1]
			})
			if !errors.Is(err, c.want) || turns != len(c.answers) {
				t.Errorf("%s: got %v after %d turns", name, err, turns)
			}
		})
	}
}

const server = "192.0.2.1" // addresses need no resolver

var pools = []config.Pool{{Name: "nas", NFS: &config.NFS{Server: server, Share: "/export/k8s"}}}

func nfsPV(name, server, path string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{}
	pv.Name, pv.Spec.NFS = name, &corev1.NFSVolumeSource{Server: server, Path: path}
	return pv
}
