package client

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
)

// Class is a StorageClass.
type Class struct {
	Name, Driver string
	Parameters   map[string]string
	MountOptions []string
}

func readClass(class *storagev1.StorageClass) Class {
	return Class{class.Name, class.Provisioner, class.Parameters, class.MountOptions}
}

// Class reads one.
func (c *Client) Class(ctx context.Context, name string) (Class, error) {
	class, err := c.api.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Class{}, kube.Failed("read StorageClass "+name, err)
	}
	return readClass(class), nil
}

// Classes lists those of one driver.
func (c *Client) Classes(ctx context.Context, driver string) (classes []Class, err error) {
	list, err := c.api.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, kube.Failed("list StorageClasses", err)
	}
	for _, class := range list.Items {
		if class.Provisioner == driver {
			classes = append(classes, readClass(&class))
		}
	}
	return classes, nil
}
