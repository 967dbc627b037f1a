package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

// Only the process that started the guests can reach them. Every Cluster,
// attached or not, asks it through this socket in the cluster's directory.
const controlSocket = "control.sock"

type verb int

const (
	ping verb = iota
	importImage
	restartControllerManager
	run
	cut
	restore
	kill
	start
	rebuild
	setLease
	export
	count
)

type request struct {
	Verb      verb
	Machine   string
	Args      []string
	Tag, Path string
	Lease     time.Duration
	Export    lab.ExportOptions
	Needle    []byte
}

type reply struct {
	Output []byte
	Error  string
}

func (c *Cluster) ask(ctx context.Context, r request) (string, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return "", err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://cluster/", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := c.control.Do(post)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var answer reply
	if err = json.NewDecoder(response.Body).Decode(&answer); err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return string(answer.Output), err
}

func (r *rig) ServeHTTP(w http.ResponseWriter, post *http.Request) {
	var asked request
	var out string
	err := json.NewDecoder(post.Body).Decode(&asked)
	if err == nil {
		out, err = r.answer(post.Context(), asked)
	}
	answer := reply{Output: []byte(out)}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = json.NewEncoder(w).Encode(answer) // fails only if the asker has gone
}

func (r *rig) answer(ctx context.Context, q request) (string, error) {
	switch q.Verb {
	case ping:
		return "", nil
	case importImage:
		return "", r.importImage(ctx, q.Tag, q.Path)
	case restartControllerManager:
		return "", r.startControllerManager()
	case run:
		return r.guest(q.Machine).Run(ctx, q.Args[0], q.Args[1:]...)
	case cut:
		return "", r.guest(q.Machine).Cut(ctx)
	case restore:
		return "", r.guest(q.Machine).Restore(ctx)
	case kill:
		r.nodes[q.Machine].kill()
		return "", nil
	case start:
		return "", r.nodes[q.Machine].start(ctx)
	case rebuild:
		return "", r.nodes[q.Machine].install(ctx, q.Path)
	case setLease:
		return "", r.nfs.setLease(ctx, q.Lease)
	case export:
		return r.nfs.export(ctx, q.Export)
	case count:
		return r.nfs.count(ctx, q.Path, q.Needle)
	}
	return "", fmt.Errorf("the running cluster does not know request %d: start it again", q.Verb)
}
