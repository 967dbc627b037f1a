package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

func (adm *Admin) template(v Volume) client.PVTemplate {
	const chartDefault = "cleanslate-keys"
	return client.PVTemplate{Record: v.record, Earlier: v.Object, Node: adm.nodeOf(v), KeysNamespace: cmp.Or(v.pod.Settings.KeysNamespace, chartDefault)}
}

// nodeOf is the node that a volume's PV is tied to, or "". Without a cluster,
// this host says nothing of that: it may be the NFS server.
func (adm *Admin) nodeOf(v Volume) string {
	switch {
	case adm.cluster != nil:
		return v.Node
	case v.hasNFSClients || v.record.Node == "":
		return ""
	}
	return cmp.Or(adm.Node, v.record.Node)
}

// Manifest is a PV for a volume, reserved for its claim.
func (adm *Admin) Manifest(v Volume, accessModes []string) ([]byte, error) {
	if err := v.restorable(); err != nil {
		return nil, err
	}
	b := adm.template(v)
	b.AccessModes = accessModes
	return b.Manifest()
}

// ForNewCluster picks the volumes that a cluster should get back: not those whose
// claim was deleted, and of several that had one claim, none but a bound one.
func (adm *Admin) ForNewCluster(volumes []Volume) (picked []Volume) {
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(v Volume) bool { return v.record.Kind != record.KindVolume })
	claims, others := map[string]int{}, map[string]int{}
	live := func(v Volume) bool {
		return v.restorable() == nil && v.record.Move.From == "" && v.GraceEnds.IsZero() && (v.Object == nil || v.bound() || !v.Object.Claimed())
	}
	for _, v := range volumes {
		if live(v) {
			claims[v.Namespace+"/"+v.Claim]++
		}
	}
	for _, v := range volumes {
		switch {
		case !live(v):
			adm.Say("Left out " + v.String() + ", which has been deleted or was never ready.")
		case v.Claim == "" && v.Object == nil:
			adm.Say("Left out " + v.String() + ", since any claim could bind to it: name it to print it.")
		case v.Claim != "" && claims[v.Namespace+"/"+v.Claim] > 1 && !v.bound():
			adm.Say("Left out " + v.String() + ", made " + when(v.Created) + ", since several volumes had that claim: name the one that is meant.")
		default:
			if picked = append(picked, v); !v.ours && v.Object == nil {
				others[v.Installation]++
			}
		}
	}
	for _, installation := range slices.Sorted(maps.Keys(others)) {
		adm.Say(fmt.Sprintf("Installation %s made %d of these. Apply them only if its cluster is gone.", installation, others[installation]))
	}
	return picked
}

// Import makes a volume of a plain directory in a pool. Its path is from the
// pool's root, or as the server or the node knows it.
func (adm *Admin) Import(ctx context.Context, poolName, node string, request record.ImportRequest) (Volume, error) {
	_, p, dir, err := adm.checkImport(ctx, poolName, node, request.Path)
	if err != nil {
		return Volume{}, err
	}
	request.Path = dir
	return adm.moveIn(ctx, p, request)
}

// checkImport refuses a directory that a PV or a pool would lose. It returns its path from the pool's root.
func (adm *Admin) checkImport(ctx context.Context, poolName, node, dir string) (view View, p Pool, _ string, err error) {
	if err := adm.PrepareToSign(); err != nil {
		return view, p, "", err
	}
	if view, err = adm.Volumes(ctx); err != nil {
		return view, p, "", err
	}
	p, err = adm.pool(view, poolName, node)
	if err = cmp.Or(err, p.err); err != nil {
		return view, p, "", err
	}
	if dir = path.Clean(dir); path.IsAbs(dir) {
		var inside bool
		if dir, inside = strings.CutPrefix(dir, strings.TrimSuffix(p.Path, "/")+"/"); !inside {
			return view, p, "", problem.Invalid.Errorf("%.256q is not below %s, the root of %s: only a rename can import it, so move it there first", dir, p.Path, p)
		}
	}
	whole := path.Join(p.Path, dir)
	for _, o := range view.objects {
		if o.Overlaps(ctx, p.Server, whole) {
			return view, p, "", problem.Refused.Errorf("PV %s names %s, or a directory above or below it, and would lose it: give that PV the policy Retain, and delete its claim and then the PV", o.Name, whole)
		}
	}
	for _, other := range view.Pools {
		if other.Server == p.Server && other.Node == p.Node && strings.HasPrefix(other.Path+"/", whole+"/") {
			return view, p, "", problem.Invalid.Errorf("%s holds %s, so it cannot be imported", whole, other)
		}
	}
	return view, p, dir, nil
}

func (adm *Admin) moveIn(ctx context.Context, p Pool, request record.ImportRequest) (Volume, error) {
	reply, err := adm.Call(ctx, p.pod, api.Request{Op: api.Import, Pool: p.Name, Import: request})
	if err != nil {
		return Volume{}, err
	}
	if len(reply.Results) != 1 || reply.Results[0].Record == nil {
		return Volume{}, problem.Unavailable.Errorf("the driver did not say what it imported: run this again")
	}
	return fromRecord(p, record.Status{Record: *reply.Results[0].Record}), nil
}
