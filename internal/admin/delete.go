package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// checkOurs refuses what another installation made, unless a PV here has adopted it.
func (v Volume) checkOurs() error {
	if v.ours || v.Object != nil {
		return nil
	}
	return problem.Refused.Errorf("%s was made by installation %s, which may still use it: if that one is gone for good, pass --installation %[2]s", v, v.Installation)
}

// checkNotAwaited refuses an orphan that is only so because its PV is on its way.
func (adm *Admin) checkNotAwaited(ctx context.Context, v Volume) error {
	if v.Object != nil {
		return nil
	}
	awaited, err := adm.state.Awaited(ctx, v.record)
	if awaited {
		return problem.Refused.Errorf("claim %s/%s still waits for %s: delete the claim first, or run `%s`", v.Namespace, v.Claim, v.Name, adm.Command("restore", v.Name))
	}
	return err
}

// CheckDelete refuses what Delete would, before anyone is asked to confirm.
func (adm *Admin) CheckDelete(ctx context.Context, v Volume, now bool) error {
	if err := cmp.Or(v.checkNoClaim(), v.checkNoHold(), v.checkNotMoving(), adm.PrepareToSign(), checkCanSign(v.pod)); err != nil {
		return err
	}
	if v.record.HalfImported() {
		return v.refusal("half-imported")
	}
	if len(v.twins) > 0 {
		return v.refusal("named-twice")
	}
	if v.record.Kind == record.KindRecycled && v.Object != nil {
		return problem.Refused.Errorf("%s is the recycler's to scrub, which it tries again by itself", v)
	}
	if v.State == Missing || v.onlyObjectLeft() {
		return nil
	}
	if err := cmp.Or(v.checkRecorded(), v.checkOurs()); err != nil {
		return err
	}
	if adm.cluster != nil && v.inGrace() && !now && v.route() != bySidecar {
		return problem.Refused.Errorf("%s has a grace period, and nothing in the cluster would ask for its delete after that, so it was left as it is: `%s` scrubs it at once",
			v, adm.Command("delete", v.Name, "--now"))
	}
	return adm.checkNotAwaited(ctx, v)
}

// Delete takes a volume through the scrub, and returns its certificate. Unless now
// is set, a grace period applies as it would to any delete.
func (adm *Admin) Delete(ctx context.Context, v Volume, now bool) ([]byte, error) {
	if v.waitsForGrace(now) {
		return nil, adm.deleteAfterGrace(ctx, v)
	}
	signed, err := adm.erase(ctx, []Volume{v}, now)
	if err != nil {
		return nil, err
	}
	if signed[v.ID] != nil {
		return signed[v.ID], nil
	}
	return adm.certificateOf(ctx, v)
}

// DeleteAll is Delete for many volumes at once. It returns the certificates that it
// finds of them, also with an error.
func (adm *Admin) DeleteAll(ctx context.Context, volumes []Volume, now bool) ([]audit.File, error) {
	var failed []error
	var due []Volume
	var ids []string
	for _, v := range volumes {
		if v.waitsForGrace(now) {
			failed = append(failed, adm.deleteAfterGrace(ctx, v))
		} else {
			due, ids = append(due, v), append(ids, v.ID)
		}
	}
	if len(due) == 0 {
		return nil, errors.Join(failed...)
	}
	_, eraseErr := adm.erase(ctx, due, now)
	view, err := adm.Certificates(ctx, audit.Filter{Names: ids})
	if eraseErr == nil && err == nil {
		_, err = adm.Named(view, ids)
	}
	return audit.Latest(view.Certificates), errors.Join(append(failed, eraseErr, err)...)
}

func (v Volume) waitsForGrace(now bool) bool { return v.inGrace() && !now && v.route() == bySidecar }

// deleteAfterGrace always returns an error, as the volume is not gone yet.
func (adm *Admin) deleteAfterGrace(ctx context.Context, v Volume) error {
	return cmp.Or(adm.cluster.RequestDelete(ctx, *v.Object), problem.Refused.Errorf("%s is deleted, and its scrub waits for its grace period: `%s` brings it back, and `%s` scrubs it at once",
		v, adm.Command("restore", v.Name), adm.Command("delete", v.Name, "--now")))
}

// PlanDelete passes over a name that has only its certificate left, so that a list can be run again.
func (adm *Admin) PlanDelete(ctx context.Context, s Selection, now bool) (Batch, error) {
	b, err := adm.selectVolumes(ctx, s, func(view View, name string) (Volume, error) {
		v, err := adm.Find(view, name)
		if errors.Is(err, problem.NotFound) && !s.One() && adm.hasCertificate(ctx, name) {
			return Volume{Name: name, State: Released}, nil
		}
		return v, err
	})
	b.judge(func(v Volume) (string, error) {
		if v.State == Released && v.Object == nil {
			return "it has its certificate", nil
		}
		return "", adm.CheckDelete(ctx, v, now)
	})
	return b, err
}

func (adm *Admin) hasCertificate(ctx context.Context, name string) bool {
	namespace, claim := adm.asClaim(name)
	found, _ := adm.certificatesCalled(ctx, name, audit.Filter{Namespace: namespace, Claim: claim})
	return len(found) > 0
}

func (adm *Admin) certificateOf(ctx context.Context, v Volume) ([]byte, error) {
	view, err := adm.Certificates(ctx, audit.Filter{Names: []string{v.ID}})
	if err != nil {
		return nil, err
	}
	files, err := adm.Named(view, []string{v.ID})
	if err != nil {
		return nil, err
	}
	return audit.Latest(files)[0].Signed, nil
}

// inGrace reports whether a delete would wait for a grace period, its class's or its driver's.
func (v Volume) inGrace() bool { return v.record.InGrace(time.Now(), v.pod.Settings.GracePeriod) }

// route is the order of the steps that end a volume and its object, which is a
// PV or a VolumeSnapshotContent.
type route int

const (
	// bySidecar has the cluster ask the driver for the delete, which then goes on
	// without us. The cluster never does that for an object that no claim has had.
	bySidecar route = iota
	// objectThenData removes the object first, because no scrub begins while a claim could still bind.
	objectThenData
	// dataThenObject keeps the object until the agent has returned a certificate.
	dataThenObject
	// dataOnly is for a volume that has no object.
	dataOnly
)

// route plans the volume's delete, and changes nothing.
func (v Volume) route() route {
	switch {
	case v.Object == nil:
		return dataOnly
	case v.Object.Claimed():
		return bySidecar
	case v.record.Kind != record.KindRecycled && v.record.State == record.Ready:
		return objectThenData
	}
	return dataThenObject
}

// failures collects the errors of single volumes, so that one that fails stops no other.
type failures []error

func (f *failures) add(v Volume, err error) {
	if err != nil {
		*f = append(*f, fmt.Errorf("%s: %w", v, err))
	}
}

// erase deletes each volume by its route, and waits for them all. It returns the
// certificates of those that an agent deleted, by id.
func (adm *Admin) erase(ctx context.Context, volumes []Volume, now bool) (map[string][]byte, error) {
	var failed failures
	var forSidecar, forAgent []Volume
	for _, v := range volumes {
		if err := adm.prepareObject(ctx, v); err != nil {
			failed.add(v, err)
		} else if v.route() == bySidecar {
			forSidecar = append(forSidecar, v)
		} else {
			v.record.ID, _ = record.ParseID(v.ID) // one that is missing has no record
			forAgent = append(forAgent, v)
		}
	}
	var err error
	if now {
		if forSidecar, err = adm.endGrace(ctx, forSidecar, &failed); err != nil {
			return nil, err
		}
	}
	for _, v := range forSidecar {
		failed.add(v, adm.cluster.Touch(ctx, *v.Object))
	}
	results, err := adm.act(ctx, api.Request{Op: api.Delete, Now: now}, forAgent...)
	if err != nil {
		return nil, err
	}
	signed := map[string][]byte{}
	for i, v := range forAgent {
		if err := results[i].Fault.Err(); err != nil {
			failed.add(v, err)
			continue
		}
		signed[v.ID] = results[i].Signed
		if v.route() == dataThenObject {
			failed.add(v, adm.cluster.Remove(ctx, *v.Object))
		}
	}
	return signed, errors.Join(append(failed, adm.await(ctx, forSidecar))...)
}

// prepareObject does what the volume's route asks of the cluster before the scrub.
func (adm *Admin) prepareObject(ctx context.Context, v Volume) error {
	switch v.route() {
	case bySidecar:
		return adm.cluster.RequestDelete(ctx, *v.Object)
	case objectThenData:
		return adm.cluster.Remove(ctx, *v.Object)
	}
	return nil
}

// endGrace ends the volumes' grace periods, and returns the volumes without those for which that failed.
func (adm *Admin) endGrace(ctx context.Context, volumes []Volume, failed *failures) ([]Volume, error) {
	recorded := slices.DeleteFunc(slices.Clone(volumes), func(v Volume) bool { return !v.hasRecord() })
	results, err := adm.act(ctx, api.Request{Op: api.EndGrace}, recorded...)
	for i, result := range results {
		if err := result.Fault.Err(); err != nil && !errors.Is(err, problem.NotFound) {
			failed.add(recorded[i], err)
			volumes = slices.DeleteFunc(volumes, func(v Volume) bool { return v.ID == recorded[i].ID })
		}
	}
	return volumes, err
}
