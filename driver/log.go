package driver

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/protosanitizer"
	"google.golang.org/protobuf/proto"
)

// loggable hides secrets, and mount flags too, which may hold credentials.
func loggable(request any) string {
	message, ok := request.(proto.Message)
	if !ok {
		return ""
	}
	message = proto.Clone(message)
	var capabilities []*csi.VolumeCapability
	switch r := message.(type) {
	case interface{ GetVolumeCapability() *csi.VolumeCapability }:
		capabilities = append(capabilities, r.GetVolumeCapability())
	case interface {
		GetVolumeCapabilities() []*csi.VolumeCapability
	}:
		capabilities = r.GetVolumeCapabilities()
	}
	for _, c := range capabilities {
		if mount := c.GetMount(); len(mount.GetMountFlags()) > 0 {
			mount.MountFlags = []string{"***stripped***"}
		}
	}
	return protosanitizer.StripSecrets(message).String()
}
