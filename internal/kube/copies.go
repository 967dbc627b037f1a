package kube

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

var copyResource = schema.GroupVersionResource{Group: "cleanslate.io", Version: "v1", Resource: "erasurecertificates"}

// The labels of an ErasureCertificate. An id or a name may be too long for a label, so those are hashed.
const (
	copyKindLabel   = Prefix + "kind"
	copyPoolLabel   = Prefix + "pool-identity"
	copyIDLabel     = Prefix + "id-hash"
	copyVolumeLabel = Prefix + "volume-hash"
)

// Copy is an ErasureCertificate: a certificate that the cluster has a copy of.
type Copy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              CopySpec `json:"spec"`
}

// CopySpec never changes. Only Certificate is signed; the fields before it repeat it for kubectl.
type CopySpec struct {
	ID        string `json:"id"`
	Volume    string `json:"volume,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`
	Pool      string `json:"pool,omitempty"`
	Node      string `json:"node,omitempty"`
	Outcome   string `json:"outcome"`
	Result    string `json:"result"`
	Finished  string `json:"finished"`

	Certificate string `json:"certificate"`
	PublicKey   string `json:"publicKey,omitempty"`
	// These say where the original lies. They are empty if that is a ConfigMap.
	PoolIdentity string `json:"poolIdentity,omitempty"`
	File         string `json:"file,omitempty"`
}

// NewCopy refuses a file that is damaged, since a copy can never be corrected.
// The name follows from the bytes, so whoever makes it again finds it there.
func NewCopy(f audit.File, keys []ed25519.PublicKey, poolIdentity, fileName string) (Copy, error) {
	if err := f.Damage(keys); err != nil {
		return Copy{}, fmt.Errorf("%s is not copied: %w", f.Source, err)
	}
	c, err := certificate.Parse(f.Signed)
	if err != nil {
		return Copy{}, err
	}
	o := Copy{
		TypeMeta:   metav1.TypeMeta{APIVersion: copyResource.GroupVersion().String(), Kind: "ErasureCertificate"},
		ObjectMeta: OwnObject(c.ID + "." + f.Hash()[:12]),
		Spec: CopySpec{
			ID: c.ID, Volume: c.Volume, Namespace: c.Namespace, Claim: c.Claim, Pool: c.Pool, Node: c.Node, Outcome: string(c.Outcome), Result: c.Verdict(),
			Finished: c.Finished.UTC().Format(time.RFC3339), Certificate: string(f.Signed), PoolIdentity: poolIdentity, File: fileName,
		},
	}
	if key := certificate.Find(keys, c.KeyID); key != nil {
		o.Spec.PublicKey = string(certificate.EncodePublic(key))
	}
	for label, value := range map[string]string{
		NamespaceLabel: c.Namespace, copyKindLabel: c.Kind, copyPoolLabel: poolIdentity, copyIDLabel: labelHash(c.ID), copyVolumeLabel: labelHash(c.Volume),
	} {
		if fitsLabel(value) {
			o.Labels[label] = value
		}
	}
	return o, nil
}

func labelHash(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

func fitsLabel(value string) bool {
	return value != "" && len(validation.IsValidLabelValue(value)) == 0
}

// File is the certificate. Its source ends in the original's name, which orders older certificates.
func (o Copy) File() audit.File {
	return audit.File{Source: strings.TrimSuffix("erasurecertificate/"+o.Name+":"+o.Spec.File, ":"), ID: o.Spec.ID, Signed: []byte(o.Spec.Certificate)}
}

// Keys has the key that came with the copy, which proves no more than a key in a pool does.
func (o Copy) Keys() []ed25519.PublicKey {
	keys, _ := certificate.ParsePublic([]byte(o.Spec.PublicKey)) // without it, the certificate fails its check
	return keys
}

// Expired reports whether a certificate is too old to have a copy. With a keep of 0, none is.
func Expired(f audit.File, keep time.Duration) bool {
	c, err := certificate.Parse(f.Signed)
	return err == nil && keep > 0 && time.Since(c.Finished) > keep
}

// Copies is the API of ErasureCertificates. Its errors are NotFound if the CRD is missing.
type Copies struct {
	objects dynamic.ResourceInterface
	names   metadata.ResourceInterface
}

// NewCopies has a rate limit of its own, so that copying never slows a delete.
func NewCopies(config *rest.Config) (Copies, error) {
	config = rest.CopyConfig(config)
	if config.Timeout == 0 {
		config.Timeout = APITimeout
	}
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return Copies{}, err
	}
	names, err := metadata.NewForConfig(config)
	if err != nil {
		return Copies{}, err
	}
	return Copies{objects.Resource(copyResource), names.Resource(copyResource)}, nil
}

// Create makes the copy, unless it is there.
func (c Copies) Create(ctx context.Context, o Copy) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&o)
	if err != nil {
		return err
	}
	if _, err := c.objects.Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// Delete removes a copy, unless it is gone.
func (c Copies) Delete(ctx context.Context, name string) error {
	if err := c.names.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Check fails unless the named copy is there.
func (c Copies) Check(ctx context.Context, name string) error {
	_, err := c.names.Get(ctx, name, metav1.GetOptions{})
	return err
}

// CheckAccess fails unless the caller can list copies.
func (c Copies) CheckAccess(ctx context.Context) error {
	_, err := c.names.List(ctx, metav1.ListOptions{Limit: 1})
	return err
}

const pageSize = 500

// NamesFrom is the set of the names of one pool's copies.
func (c Copies) NamesFrom(ctx context.Context, poolIdentity string) (map[string]bool, error) {
	names := map[string]bool{}
	for options := (metav1.ListOptions{LabelSelector: copyPoolLabel + "=" + poolIdentity, Limit: pageSize}); ; {
		page, err := c.names.List(ctx, options)
		if err != nil {
			return nil, err
		}
		for _, o := range page.Items {
			names[o.Name] = true
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return names, nil
		}
	}
}

// List returns at least the copies that a filter picks, each once.
func (c Copies) List(ctx context.Context, f audit.Filter) ([]Copy, error) {
	const mostNames = 100 // that a selector has
	switch {
	case len(f.Names) > 0 && len(f.Names) <= mostNames:
		var hashes []string
		for _, name := range f.Names {
			hashes = append(hashes, labelHash(name))
		}
		among := " in (" + strings.Join(hashes, ",") + ")"
		return c.list(ctx, copyIDLabel+among, copyVolumeLabel+among+","+copyIDLabel+strings.Replace(among, "in", "notin", 1))
	case fitsLabel(f.Namespace):
		return c.list(ctx, NamespaceLabel+"="+f.Namespace)
	}
	return c.list(ctx, "")
}

// AboutPools lists the copies of the certificates of losses, sweeps and retirements.
func (c Copies) AboutPools(ctx context.Context) ([]Copy, error) {
	return c.list(ctx, fmt.Sprintf("%s in (%s,%s,%s)", copyKindLabel, certificate.KindPool, certificate.KindSweep, certificate.KindRetirement))
}

func (c Copies) list(ctx context.Context, selectors ...string) (all []Copy, err error) {
	for _, selector := range selectors {
		for options := (metav1.ListOptions{LabelSelector: selector, Limit: pageSize}); ; {
			page, err := c.objects.List(ctx, options)
			if err != nil {
				return nil, err
			}
			for _, item := range page.Items {
				var o Copy
				if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &o); err != nil {
					return nil, err
				}
				o.ObjectMeta = metav1.ObjectMeta{Name: o.Name} // the rest is half of its size
				all = append(all, o)
			}
			if options.Continue = page.GetContinue(); options.Continue == "" {
				break
			}
		}
	}
	return all, nil
}
