package certificate

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// A signed certificate is one JSON object whose last line holds the signature
// of every byte before that line. Nothing has to be canonicalised, so sed and
// openssl can check it.
const (
	signatureOpens  = `  "signature": "`
	signatureCloses = "\"}\n"
)

// Sign fills in the format and the key's id, and returns the file's bytes.
func Sign(c Certificate, key ed25519.PrivateKey) ([]byte, error) {
	c.Format, c.KeyID = Format, KeyID(Public(key))
	body, err := durable.Encode(c)
	if err != nil {
		return nil, err
	}
	body = append(bytes.TrimSuffix(body, []byte("\n}\n")), ",\n"...)
	return append(body, lastLine(ed25519.Sign(key, body))...), nil
}

func lastLine(signature []byte) string {
	return signatureOpens + base64.StdEncoding.EncodeToString(signature) + signatureCloses
}

// Parse reads a certificate without checking its signature.
func Parse(signed []byte) (Certificate, error) {
	c, err := durable.Decode[Certificate](signed, Format)
	if err != nil {
		return Certificate{}, fmt.Errorf("not a readable certificate: %w", err)
	}
	return c, nil
}

// Verify reads a certificate that one of the trusted keys has signed.
func Verify(signed []byte, trusted []ed25519.PublicKey) (Certificate, error) {
	c, err := Parse(signed)
	if err != nil {
		return Certificate{}, err
	}
	cut := bytes.LastIndexByte(bytes.TrimSuffix(signed, []byte("\n")), '\n') + 1
	body, last := signed[:cut], signed[cut:]
	encoded := bytes.TrimSuffix(bytes.TrimPrefix(last, []byte(signatureOpens)), []byte(signatureCloses))
	signature, err := base64.StdEncoding.DecodeString(string(encoded))
	if err != nil || lastLine(signature) != string(last) {
		return Certificate{}, errors.New("its last line is not a signature: the file was altered or reformatted")
	}
	for _, key := range trusted {
		if KeyID(key) != c.KeyID {
			continue
		}
		if !ed25519.Verify(key, body, signature) {
			return Certificate{}, errors.New("its signature does not match: the file was altered")
		}
		return c, nil
	}
	return Certificate{}, fmt.Errorf("it names key %.64q, which is not among the trusted keys", c.KeyID)
}
