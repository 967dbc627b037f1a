//go:build lab

package power

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// claim is what the host knows of a volume from the answers that it got.
type claim struct {
	rig.Volume
	data              *secret       // once it is synced
	samples           audit.Samples // of its key and header, if it is encrypted
	deleting, deleted bool
}

// secret is one write of a tenant.
type secret struct {
	canary audit.Canary
	// torn is set if the power went while the tenant was writing this data.
	// The pool's filesystem may then forget blocks that already hold it.
	torn    bool
	holders []*claim
}

// act is a call, or a pod's work, that is repeated if the power goes before it ends.
type act struct {
	name string
	do   func(context.Context) error
}

// tenant takes volumes of one kind through their lives, one after another.
type tenant struct {
	*machine
	pool    *pool
	kind    rig.Kind
	random  *rand.Rand
	todo    []act
	claims  []*claim
	secrets []*secret
}

func (m *machine) tenants(p *pool, kinds ...rig.Kind) (all []*tenant) {
	for _, k := range kinds {
		all = append(all, &tenant{machine: m, pool: p, kind: k.With("pool", p.name)})
	}
	return all
}

func (n *tenant) encrypted() bool { return n.kind.Parameters["encrypted"] == "true" }

func (n *tenant) String() string {
	if n.encrypted() {
		return "encrypted " + n.kind.Name
	}
	return n.pool.name + " " + n.kind.Name
}

func (n *tenant) newClaim() *claim {
	c := &claim{Volume: rig.Volume{Name: rig.NewName(), Kind: n.kind}}
	n.claims = append(n.claims, c)
	return c
}

// fill plans a new volume with data in it.
func (n *tenant) fill(grow bool) *claim {
	c := n.newClaim()
	target := "/run/" + c.Name
	// After a boot nothing is published, so what needs the target publishes again.
	publish := func(ctx context.Context) error { return n.Publish(ctx, c.Volume, target) }
	n.todo = append(n.todo, act{"create", func(ctx context.Context) error {
		return n.create(ctx, c, rig.Request{Size: 16 * rig.MiB})
	}}, act{"publish", publish}, act{"write", func(ctx context.Context) error {
		if err := publish(ctx); err != nil {
			return err
		}
		s := &secret{canary: audit.NewCanary(), torn: true, holders: []*claim{c}}
		n.secrets = append(n.secrets, s)
		err := n.write(ctx, c.Volume, target, s.canary)
		if err == nil {
			c.data, s.torn = s, false
		}
		return err
	}})
	if n.encrypted() {
		n.todo = append(n.todo, act{"read the header", func(ctx context.Context) error {
			samples, err := n.keyAndHeader(ctx, c.ID)
			if err == nil {
				c.samples = samples
			}
			return err
		}})
	}
	if grow {
		n.todo = append(n.todo, act{"expand", func(ctx context.Context) (err error) {
			if err = publish(ctx); err == nil {
				c.Size, err = n.Expand(ctx, c.Volume, target, 24*rig.MiB)
			}
			return err
		}})
	}
	n.todo = append(n.todo, act{"unpublish", func(ctx context.Context) error { return n.Unpublish(ctx, c.Volume, target) }})
	return c
}

func (n *tenant) create(ctx context.Context, c *claim, r rig.Request) error {
	r.Name, r.Kind = c.Name, c.Kind
	return rig.UntilDone(ctx, func() error {
		v, err := n.Create(ctx, r)
		if err == nil {
			c.Volume = v
		}
		return err
	})
}

func (n *tenant) clone(from *claim) *claim {
	c := n.newClaim()
	n.todo = append(n.todo, act{"clone", func(ctx context.Context) error {
		from.data.holders = append(from.data.holders, c)
		err := n.create(ctx, c, rig.Request{Size: from.Size, FromVolume: from.ID})
		if err == nil {
			c.data = from.data
		}
		return err
	}})
	return c
}

func (n *tenant) delete(c *claim) {
	n.todo = append(n.todo, act{"delete", func(ctx context.Context) error {
		c.deleting = true
		err := n.DeleteUntilDone(ctx, c.ID)
		c.deleted = err == nil
		return err
	}})
}

func (n *tenant) planALife() {
	c := n.fill(n.random.IntN(4) == 0)
	if n.random.IntN(3) == 0 {
		clone := n.clone(c)
		defer n.delete(clone)
	}
	n.delete(c)
}

// next does the next act, and leaves it to be done again if it fails.
func (n *tenant) next(ctx context.Context) error {
	err := n.todo[0].do(ctx)
	if err == nil {
		n.todo = n.todo[1:]
	}
	return err
}

// work does the next act of an endless series of lives.
func (n *tenant) work(ctx context.Context) error {
	if len(n.todo) == 0 {
		n.planALife()
	}
	if err := n.next(ctx); err != nil {
		return fmt.Errorf("%s: %s: %w", n, n.todo[0].name, err)
	}
	return nil
}

func (n *tenant) finish(ctx context.Context) error {
	for len(n.todo) > 0 {
		if err := n.next(ctx); err != nil {
			return err
		}
	}
	return nil
}

// verifyAll reads back what was synced and has not been given up.
func (n *tenant) verifyAll(ctx context.Context) error {
	for _, c := range n.claims {
		if c.data != nil && !c.deleting {
			if err := n.verify(ctx, c.Volume, c.data.canary); err != nil {
				return err
			}
		}
	}
	return nil
}
