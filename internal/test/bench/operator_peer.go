package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// This file is the peer in the work "operator": typed objects, reads from the manager's cache,
// controllerutil for the finalizer, a status update only after a change, and the manager's recorder.

const widgetFinalizer = "bench.test/widget"

type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              widgetSpec `json:"spec"`
	Status            struct {
		Address            string             `json:"address,omitempty"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	copied := *w
	copied.ObjectMeta, copied.Status.Conditions = *w.DeepCopy(), slices.Clone(w.Status.Conditions)
	return &copied
}

type widgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []widget `json:"items"`
}

func (l *widgetList) DeepCopyObject() runtime.Object {
	copied := &widgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		copied.Items = append(copied.Items, *l.Items[i].DeepCopyObject().(*widget))
	}
	return copied
}

// makeWidgetController returns the operator. With transform nil, its cache has the default settings.
func makeWidgetController(transform toolscache.TransformFunc) operatorFunc {
	return func(ctx context.Context, config *rest.Config, cloud *widgetCloud) {
		scheme, version := runtime.NewScheme(), widgetResource.GroupVersion()
		check(clientscheme.AddToScheme(scheme))
		scheme.AddKnownTypeWithName(version.WithKind("Widget"), &widget{})
		scheme.AddKnownTypeWithName(version.WithKind("WidgetList"), &widgetList{})
		metav1.AddToGroupVersion(scheme, version)
		manager := must(ctrl.NewManager(config, ctrl.Options{
			Scheme: scheme, Metrics: metrics.Options{BindAddress: "0"}, Cache: cache.Options{DefaultTransform: transform},
		}))
		check(ctrl.NewControllerManagedBy(manager).For(&widget{}).
			WithOptions(controller.Options{MaxConcurrentReconciles: concurrency, SkipNameValidation: new(true)}).
			Complete(widgetReconciler{manager.GetClient(), manager.GetEventRecorder("widget"), cloud}))
		check(manager.Start(ctx))
	}
}

type widgetReconciler struct {
	client.Client
	recorder events.EventRecorder
	cloud    *widgetCloud
}

func (r widgetReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var w widget
	if err := r.Get(ctx, request.NamespacedName, &w); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !w.DeletionTimestamp.IsZero() {
		if controllerutil.RemoveFinalizer(&w, widgetFinalizer) {
			return ctrl.Result{}, r.Update(ctx, &w)
		}
		return ctrl.Result{}, nil
	}
	if controllerutil.AddFinalizer(&w, widgetFinalizer) {
		if err := r.Update(ctx, &w); err != nil {
			return ctrl.Result{}, err
		}
	}

	address := r.cloud.ensureWidget(w.Spec).Address
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Active", ObservedGeneration: w.Generation}
	if !meta.SetStatusCondition(&w.Status.Conditions, ready) && w.Status.Address == address {
		return ctrl.Result{}, nil
	}
	w.Status.Address, w.Status.ObservedGeneration = address, w.Generation
	if err := r.Status().Update(ctx, &w); err != nil {
		return ctrl.Result{}, err
	}
	r.recorder.Eventf(&w, nil, corev1.EventTypeNormal, "Active", "Reconcile", "active")
	return ctrl.Result{}, nil
}
