package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// Manager is our field manager, and the value of the managed-by label.
const Manager = "chandler"

// Labels and annotations, beside the tags of package broker. They are stored in
// users' clusters, so they never change.
const (
	LabelPart      = "chandler-part"
	LabelName      = "app.kubernetes.io/name"
	LabelInstance  = "app.kubernetes.io/instance"
	LabelPartOf    = "app.kubernetes.io/part-of"
	LabelManagedBy = "app.kubernetes.io/managed-by"
	LabelComponent = "app.kubernetes.io/component"

	// annotationHash stands for all that was last asked of an object.
	annotationHash = "chandler-hash"
)

// The values of [LabelComponent], which a pod has.
const (
	ComponentUnit     = "unit"
	ComponentOperator = "operator"
)

// Part says which provisioner an object serves.
type Part string

// The parts.
const (
	Workload      Part = "workload"
	Exposure      Part = "exposure"
	Storage       Part = "storage"
	ModelOperator Part = "model-operator"
)

// Owner is what an object is for.
type Owner struct {
	Part Part
	// Application is zero for what belongs to the model itself.
	Application state.Ref
}

// NewWorkloadOwner returns the owner of the objects that run app.
func NewWorkloadOwner(app state.Ref) Owner { return Owner{Part: Workload, Application: app} }

// key leaves the name out, since identity is the UID.
func (o Owner) key() Owner { return Owner{o.Part, state.Ref{UID: o.Application.UID}} }

// Selector returns the labels that pick an owner's objects. They never change,
// whatever the host's tags do.
func (c *Cluster) Selector(owner Owner) labels.Set {
	set := broker.Tags(c.Model, owner.Application.UID, nil)
	set[LabelPart] = string(owner.Part)
	return set
}

// ComponentSelector is [Cluster.Selector] narrowed to the pods of one component.
func (c *Cluster) ComponentSelector(owner Owner, component string) labels.Set {
	set := c.Selector(owner)
	set[LabelComponent] = component
	return set
}

// Label returns every label of an owner's objects. Ours override the host's, and
// those override extra.
func (c *Cluster) Label(owner Owner, extra map[string]string) map[string]string {
	set := labels.Merge(labels.Merge(extra, broker.Tags(c.Model, owner.Application.UID, c.Labels)), c.Selector(owner))
	set[LabelManagedBy], set[LabelPartOf] = Manager, c.Model.Name
	if name := owner.Application.Name; name != "" {
		set[LabelName], set[LabelInstance] = name, name
	}
	return set
}

// OwnerOf returns false for a foreign object.
func (c *Cluster) OwnerOf(object metav1.Object) (_ Owner, ours bool) {
	set := object.GetLabels()
	if !broker.Owns(c.Model, set) {
		return Owner{}, false
	}
	owner := Owner{Part: Part(set[LabelPart])}
	if uid := set[broker.TagApplication]; uid != "" {
		owner.Application = state.Ref{UID: state.UID(uid), Name: set[LabelName]}
	}
	return owner, true
}
