package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// agentStub has no volume, enters any tenancy, and notes what it is asked.
type agentStub struct {
	Transport
	entered record.Record
	asked   *[]string
}

func (a agentStub) Call(_ context.Context, _ client.Pod, r api.Request) (api.Reply, error) {
	switch r.Op {
	case api.Enter:
		*a.asked = append(*a.asked, fmt.Sprint("enter ", r.Pool, " ", r.Tenancy.Foreign.Path, " ", r.Tenancy.Claim.UID))
	case api.Hold:
		*a.asked = append(*a.asked, fmt.Sprint("hold ", r.IDs[0] == a.entered.ID, " ", r.Reference))
	default:
		return api.Reply{}, nil
	}
	return api.Reply{Results: []api.Result{{ID: a.entered.ID, Record: &a.entered}}}, nil
}

func TestAHoldReachesAStaticPVOnlyIfItWouldStopSomething(t *testing.T) {
	const optedIn, claimed = `"cleanslate.io/reclaim": "recycle"`, `"claimRef": {"namespace": "shop", "name": "db", "uid": "7"},`
	for _, c := range []struct{ name, labels, claim, policy, want string }{
		{"static", optedIn, claimed, "Retain", "[enter nas /a 7 hold true case 7]"},
		{"shop/db", optedIn, claimed, "Retain", "[enter nas /a 7 hold true case 7]"},
		{"static", "", claimed, "Retain", "[] cleanslate did not make PV static"},
		{"static", optedIn, "", "Retain", "[] PV static has no claim"},
		{"static", optedIn, claimed, "Recycle", "[] PV static has the policy Recycle"},
		{"other", optedIn, claimed, "Retain", "[] there is no volume"},
	} {
		adm := inClusterWithPVs(t, fmt.Sprintf(`{"metadata": {"name": "static", "labels": {%s}}, "spec": {%s "persistentVolumeReclaimPolicy": %q, "nfs": {"server": "nas", "path": "/a"}}}`,
			c.labels, c.claim, c.policy), "serve --recycle-pool=nas")
		var asked []string
		adm.pods[0].Down, adm.Transport = "", agentStub{adm.Transport, readyRecord(t, 1), &asked}
		b, err := adm.PlanHold(t.Context(), Selection{Names: []string{c.name}})
		err = errors.Join(err, b.Incomplete(), b.Each(func(v Volume) error { return adm.Hold(t.Context(), v, record.Hold{Reason: "why"}, "case 7") }))
		if !strings.HasPrefix(fmt.Sprint(asked, " ", err), c.want) {
			t.Errorf("%+v: it asked %q, and gave %v", c, asked, err)
		}
	}
}
