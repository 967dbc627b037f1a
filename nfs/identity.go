package nfs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

const (
	clientFormat = 1
	maxNoteBytes = 16 << 10
)

// client says which node uses one NFS client identity. It is a stored format.
type client struct {
	Format     int    `json:"format"`
	HostName   string `json:"hostName"`
	Identifier string `json:"identifier"`
	Node       string `json:"node"`
	// Instance names a boot and a network namespace. Those who agree in it are
	// one client to the server, whatever they call their node.
	Instance string `json:"instance"`
}

// refusal is kept on the node, because even a mount made only to look again
// would end the other node's locks.
type refusal struct {
	Client  client `json:"client"`
	Export  string `json:"export"`
	Message string `json:"message"`
}

func thisClient(node string) client {
	hostName, _ := os.Hostname()
	c := client{
		Format:     clientFormat,
		HostName:   hostName,
		Identifier: cmp.Or(kernelSetting(clientIdentifier), kernelSetting(moduleIdentifier)),
		Node:       node,
	}
	if network, err := os.Readlink("/proc/thread-self/ns/net"); err == nil && kernelSetting(bootID) != "" {
		c.Instance = kernelSetting(bootID) + "/" + network
	}
	return c
}

// Identity says how servers know this host. Those who also agree in instance
// are one client by right.
func Identity() (known, instance string) {
	c := thisClient("")
	return fmt.Sprintf("host name %q, identifier %q", c.HostName, c.Identifier), c.Instance
}

func (c client) fileName() string {
	sum := sha256.Sum256([]byte(c.HostName + "\x00" + c.Identifier))
	return fmt.Sprintf("nfs-client-%x.json", sum[:16])
}

func (c client) clashesWith(other client) bool {
	return c.Node != other.Node && (c.Instance == "" || c.Instance != other.Instance)
}

func (s *source) Admit(ctx context.Context, stateDir string) error {
	if s.current == nil {
		return problem.Unavailable.Errorf("%s is not mounted", address(s.export))
	}
	if s.admitted || time.Now().Before(s.noteAgain) || s.current.options.version() == "3" {
		return nil
	}
	us := thisClient(s.node)
	file := filepath.Join(stateDir, us.fileName())
	var owner client
	err := s.identity().Do(func() (err error) { owner, err = us.claim(file); return err })
	switch {
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EROFS):
		// This node may be the one to run the delete that makes room.
		klog.ErrorS(err, "Could not note this node's NFS identity in the pool; will try again")
		s.noteAgain = time.Now().Add(time.Minute)
		return nil
	case err != nil:
		return problem.Unavailable.Errorf("checking this node's NFS identity: %w", err)
	case us.clashesWith(owner):
		return s.withdraw(ctx, us, owner, path.Join(s.export.Share, strings.TrimPrefix(file, s.point.path)))
	}
	s.admitted = true
	return nil
}

// claim gives the identity to c unless another has it, and says who has it.
func (c client) claim(file string) (client, error) {
	text, err := json.Marshal(c)
	if err != nil {
		return c, err
	}
	var owner client
	if err = readNote(file, &owner); errors.Is(err, fs.ErrNotExist) {
		if err = durable.Create(file, text, 0o600); !errors.Is(err, fs.ErrExist) {
			return c, err
		}
		err = readNote(file, &owner)
	}
	switch {
	case err != nil:
		return c, err
	case owner.Format != clientFormat:
		return c, fmt.Errorf("%s has format %d, which this release does not know: upgrade cleanslate", file, owner.Format)
	case owner.Node == c.Node && owner != c:
		return c, durable.Replace(file, text, 0o600)
	}
	return owner, nil
}

func readNote[T client | refusal](file string, into *T) error {
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxNoteBytes))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s is damaged, and is written again if you remove it: %w", file, err)
	}
	return nil
}

func (s *source) refusalFile() string { return s.point.path + ".refused~" }

// withdraw takes this node off the export, and keeps it off.
func (s *source) withdraw(ctx context.Context, us, owner client, fileOnServer string) error {
	r := refusal{us, address(s.export), fmt.Sprintf(
		"nodes %[1]s and %[2]s are one client to the NFS server (host name %[3]q, identifier %[4]q), so each would end the other's locks: "+
			"give %[1]s a host name or an nfs.nfs4_unique_id of its own, and reboot it. "+
			"If %[2]s is gone, or is this node's old name, remove %[5]s on the server, then %[6]s in the driver's container on %[1]s",
		us.Node, owner.Node, us.HostName, us.Identifier, fileOnServer, s.refusalFile())}
	refused := problem.Refused.Errorf("%s", r.Message)
	text, err := json.Marshal(r)
	if err != nil {
		return errors.Join(refused, err)
	}
	held, err := s.point.lock(context.WithoutCancel(ctx))
	if err != nil {
		return errors.Join(refused, err)
	}
	defer held.unlock()
	s.current, s.spoilt = nil, false
	return errors.Join(refused, durable.Replace(s.refusalFile(), text, 0o600), held.detach())
}

// standingRefusal repeats a refusal until this client or the export changes.
// The node's name does not count: a command may go by another.
func (s *source) standingRefusal() error {
	var r refusal
	switch err := readNote(s.refusalFile(), &r); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return unavailable(s.export, err)
	case r.Export == address(s.export) && r.Client == thisClient(r.Client.Node):
		return problem.Refused.Errorf("%s", r.Message)
	}
	return nil
}
