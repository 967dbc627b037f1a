package admin

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// stalled is how long a scrub or a copy may go without a sign of life before we say so.
const stalled = 5 * time.Minute

func when(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// diagnose says what a recorded volume waits for, and what does not add up.
func (j *join) diagnose(v Volume, now time.Time) []api.Finding {
	found := []api.Finding{}
	add := func(f api.Finding) { found = append(found, f) }
	remove := j.Command("delete", v.Name)
	move, moving := j.moveFinding(v)
	if moving {
		add(move)
	}
	orphan := j.cluster != nil && v.Object == nil && !moving
	recycled := v.record.Kind == record.KindRecycled
	leftByItsPV := recycled && orphan && v.ours && !v.record.Scrub.Ended()
	goesOn := "`" + remove + "` goes on"
	if recycled && !orphan {
		goesOn = "the recycler goes on"
	}

	for _, h := range v.record.Holds() {
		add(api.Waiting.Found("held", "it has been on hold since %s (%s), and no delete will touch it", when(h.Since), h.Reason).
			Then("`%s` lifts the hold", j.Command(h.LiftCommand(v.Name)...)))
	}
	if now.Before(v.GraceEnds) && v.Scrub == nil {
		add(api.Waiting.Found("grace", "it was deleted, and its scrub waits until %s", when(v.GraceEnds)).
			Then("`%s` brings it back, and `%s` scrubs it at once", j.Command("restore", v.Name), j.Command("delete", v.Name, "--now")))
	}
	itsCopy, _ := unfinishedCopyOf(v, j.volumes)
	switch s := v.Scrub; {
	case v.record.HalfImported():
		add(api.Warning.Found("half-imported", "its import was interrupted, and it may hold the only copy of %s", v.record.Imported).Then("`%s` finishes it", j.importAgain(v)))
	case beingCopied(v.record, now):
		add(api.Waiting.Found("copying", "node %s is copying it from a published volume", v.record.Cut.Node).Then("wait; `%s` gives it up", remove))
	case v.record.State == record.Creating && beingCopied(itsCopy, now):
		add(api.Waiting.Found("copying", "it keeps what a pod overwrites during a copy").Then("wait; it is scrubbed when that copy ends"))
	case v.record.State == record.Creating:
		add(api.Warning.Found("half-made", "it has been in the making since %s", when(v.Created)).Then("if nothing waits for it any more, `%s` scrubs it", remove))
	case s == nil, leftByItsPV:
	case s.Failure != "":
		add(api.Failure.Found("scrub-failed", "its scrub stopped: %s", s.Failure).
			Then("remove the cause, and %s; if it can never finish, `%s`", goesOn, j.Command("abandon", v.Name, "--reason", "TEXT")))
	case now.Sub(s.Updated) > stalled:
		add(api.Warning.Found("half-scrubbed", "its scrub has stood at %s since %s: it waits for its turn or for space, or was interrupted", record.ProgressText(v.record.Scrub.Progress()), when(s.Updated)).
			Then("%s with it", goesOn))
	default:
		add(api.Waiting.Found("scrubbing", "node %s is scrubbing it: %s", s.Node, record.ProgressText(v.record.Scrub.Progress())).
			Then("wait; `%s` follows it", j.Command("volumes", v.Name, "--watch")))
	}
	if j.lost[v.ID] {
		add(api.Failure.Found("data-missing", "its data is not in pool %s, and will not be made again empty", v.Pool).
			Then("put a backup at %s in the pool, or delete the volume, which certifies it as missing", v.Path))
	}
	if v.claimsUnknown != "" {
		add(api.Warning.Found("claims-unknown", "the claims that it has served cannot be read, and its delete cannot end: %s", v.claimsUnknown).Then("do as that says"))
	}
	if len(v.twins) > 0 {
		add(api.Warning.Found("named-twice", "%s names it too, and it is not scrubbed while that is so", strings.Join(v.twins, " and ")).
			Then("give the one that is not needed the policy Retain, and delete it"))
	}
	switch c, abandoned := j.abandoned[v.ID]; {
	case abandoned:
		add(api.Warning.Found("abandoned", "it was abandoned (%s) while its pool was away, and its data is still there", c.Reason).Then("`%s` scrubs it after all", remove))
	case !v.ours && v.Object == nil:
		add(api.Warning.Found("other-installation", "installation %s made it, not this one", v.Installation).
			Then("leave it if that one is alive; if not, `%s` prints a PV for it, and `%s` scrubs it", j.Command("manifests", v.Name), j.Command("delete", v.Name, "--installation", v.Installation)))
	case leftByItsPV: // by its id, as a later tenancy may have the name
		add(api.Warning.Found("orphan", "its PV was deleted, replaced or claimed anew before its scrub had finished, so nothing can vouch for what the PV still holds").
			Then("`%s` overwrites the files that were taken in hand, and then refuses; only `%s` ends it", j.Command("delete", v.ID), j.Command("abandon", v.ID, "--reason", "TEXT")))
	case orphan && v.record.State == record.Ready && v.record.Kind == record.KindVolume:
		add(api.Warning.Found("orphan", "it has data and no PV").Then("`%s` gives it a PV and its claim again, and `%s` scrubs it", j.Command("restore", v.Name), remove))
	case orphan && v.record.State != record.Creating:
		add(api.Warning.Found("orphan", "it has data, and nothing in the cluster stands for it").Then("`%s` scrubs it", remove))
	}
	if v.record.State == record.Ready && !recycled && !moving {
		found = append(found, j.afterItsClaim(v, len(found) > 0)...)
	}
	return found
}

// beingCopied reports whether a node is at work on a cut. Only a repeated request ends
// one that has failed or stopped, and none may come.
func beingCopied(r record.Record, now time.Time) bool {
	return r.Cutting() && r.Cut.Failure == "" && now.Sub(cmp.Or(r.Cut.Heard, r.Created)) <= stalled
}

func (j *join) importAgain(v Volume) string {
	words := []string{"import", "./" + v.record.Imported, "--pool", v.Pool, "--claim", v.Namespace + "/" + v.Claim, "--size", strconv.FormatInt(v.SizeBytes, 10)}
	if j.cluster != nil && v.Node != "" {
		words = append(words, "--node", v.Node)
	}
	return j.Command(words...)
}

// afterItsClaim explains a ready volume that its tenant has let go of.
func (j *join) afterItsClaim(v Volume, explained bool) []api.Finding {
	o := v.Object
	switch {
	case o == nil && !explained && !v.GraceEnds.IsZero():
		return []api.Finding{api.Waiting.Found("delete-due", "its grace period is over, and the next delete scrubs it").Then("`%s`", j.Command("delete", v.Name))}
	case o == nil || o.Phase == client.Bound || !o.Claimed():
		return nil
	case o.Policy != client.Delete:
		return []api.Finding{api.Waiting.Found("retained", "its %s is gone, and the policy %s keeps it, unscrubbed", v.claimKind(), o.Policy).
			Then("`%s` scrubs it, and `%s` gives it its %s again", j.Command("delete", v.Name), j.Command("restore", v.Name), v.claimKind())}
	case len(v.Holders) > 0:
		return []api.Finding{api.Waiting.Found("in-use", "it was deleted, and node %s still uses it", strings.Join(v.Holders, " and node ")).
			Then("end the pod there; if the node is dead, the scrub begins once its NFS lease has ended")}
	case !explained:
		return []api.Finding{api.Waiting.Found("delete-due", "it was deleted, and waits for the sidecar's next try, at most 5 minutes away").
			Then("`%s` has it try now", j.Command("delete", v.Name))}
	}
	return nil
}

// unrecorded is the volume of an object that met no record.
func (j *join) unrecorded(o client.Object, pools []Pool) Volume {
	v := Volume{ID: o.Handle, Kind: string(record.KindVolume), State: Unknown, Node: nodeBehind(o.Topology, pools), SizeBytes: o.Size}
	if v.attach(o); o.Kind == client.KindSnapshot {
		v.Kind = string(record.KindSnapshot)
	}
	id, err := record.ParseID(o.Handle)
	i := slices.IndexFunc(pools, func(p Pool) bool { return err == nil && p.Identity == id.PoolIdentity() })
	if i >= 0 {
		v.Pool, v.Node, v.pod = pools[i].Name, pools[i].Node, pools[i].pod
	}
	v.poolUnreached = err == nil && (i < 0 || pools[i].err != nil)
	giveUp := j.Command("abandon", v.Name, "--reason", "TEXT")
	var f api.Finding
	switch {
	case err != nil:
		f = api.Failure.Found("bad-handle", "%v", err).Then("correct the PV's volumeHandle, or delete the PV")
	case i < 0 && v.Node != "":
		f = api.Failure.Found("pool-unreached", "its pool is on node %s, where no driver answered for it", v.Node).Then("bring the node, its driver or its disk back; if it is lost for good, `%s`", giveUp)
	case i < 0:
		f = api.Failure.Found("pool-unreached", "no driver answered for its pool, %s", id.PoolIdentity()).Then("bring the driver or the pool back; if it is lost for good, `%s`", giveUp)
	case pools[i].err != nil:
		f = api.Failure.Found("pool-unreached", "%s was not reached: %v", pools[i], pools[i].err).Then("bring the pool back; if it is lost for good, `%s`", giveUp)
	case j.certified[o.Handle]:
		v.State, f = Released, api.Waiting.Found("released", "it has its certificate, and only its %s is left", o.Kind).
			Then("if that does not go by itself, `%s`", j.Command("delete", v.Name))
	case j.damaged[id.PoolIdentity()]:
		f = api.Failure.Found("unreadable-record", "pool %s has no readable record of it", v.Pool).Then("restore the record that `%s` shows as unreadable", j.Command("volumes"))
	default:
		v.State, f = Missing, api.Failure.Found("no-data", "pool %s has no record of it", v.Pool).
			Then("restore the pool from a backup, or delete its claim and run `%s`, which certifies it as missing", j.Command("delete", v.Name))
	}
	v.Findings = []api.Finding{f}
	return v
}

// nodeBehind finds the node that a topology value stands for. Without a pool on
// that node, the value is all that is known of its name.
func nodeBehind(topology string, pools []Pool) string {
	for _, p := range pools {
		if record.TopologyValue(p.Node) == topology {
			return p.Node
		}
	}
	return topology
}
