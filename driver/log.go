package driver

import (
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/protosanitizer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const stripped = "***stripped***"

// loggable hides secrets, and mount flags too, which may hold credentials.
func loggable(request any) string {
	message, ok := request.(proto.Message)
	if !ok {
		return ""
	}
	message = proto.Clone(message)
	for _, c := range capabilitiesOf(message) {
		if mount := c.GetMount(); len(mount.GetMountFlags()) > 0 {
			mount.MountFlags = []string{stripped}
		}
	}
	return protosanitizer.StripSecrets(message).String()
}

// loggableReason ends a refusal where it begins to quote a mount flag's value.
// The quote may be escaped or shortened, so its end cannot be told.
func loggableReason(request any, err error) string {
	reason := status.Convert(err).Message()
	for _, c := range capabilitiesOf(request) {
		for flag := range strings.SplitSeq(strings.Join(c.GetMount().GetMountFlags(), ","), ",") {
			name, _, hasValue := strings.Cut(strings.TrimSpace(flag), "=")
			if before, _, quoted := strings.Cut(reason, name+"="); hasValue && quoted {
				reason = before + name + "=" + stripped
			}
		}
	}
	return reason
}

func capabilitiesOf(request any) []*csi.VolumeCapability {
	switch r := request.(type) {
	case interface{ GetVolumeCapability() *csi.VolumeCapability }:
		return []*csi.VolumeCapability{r.GetVolumeCapability()}
	case interface {
		GetVolumeCapabilities() []*csi.VolumeCapability
	}:
		return r.GetVolumeCapabilities()
	}
	return nil
}
