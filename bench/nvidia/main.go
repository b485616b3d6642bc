// Command nvidia drives NVIDIA's upgrade library for the benchmark, as fast as the library can go: with no client-side
// rate limit, no logging, and a pass after every change to a node, driver pod or DaemonSet.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	"github.com/NVIDIA/k8s-operator-libs/api/upgrade/v1alpha1"
	"github.com/NVIDIA/k8s-operator-libs/pkg/upgrade"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// The GPU Operator's first pause after a failed pass.
const retry = 100 * time.Millisecond

func main() {
	kubeconfig := flag.String("kubeconfig", "", "path of the kubeconfig")
	namespace := flag.String("namespace", "", "namespace of the driver's DaemonSet")
	app := flag.String("app", "", "value of the driver's app label")
	parallel := flag.Int("parallel", 1, "nodes to upgrade at a time")
	flag.Parse()

	policy := &v1alpha1.DriverUpgradePolicySpec{
		AutoUpgrade:         true,
		MaxParallelUpgrades: *parallel,
		MaxUnavailable:      new(intstr.FromString("100%")),
		DrainSpec:           &v1alpha1.DrainSpec{Enable: true, TimeoutSecond: 300},
	}
	log.Fatal(run(context.Background(), *kubeconfig, *namespace, map[string]string{"app": *app}, policy))
}

func run(
	ctx context.Context, kubeconfig, namespace string, driver map[string]string, policy *v1alpha1.DriverUpgradePolicySpec,
) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}

	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	recorder := broadcaster.NewRecorder(upgrade.Scheme, corev1.EventSource{Component: "nvidia"})

	ctrllog.SetLogger(logr.Discard())
	upgrade.SetDriverName("gpu")
	manager, err := upgrade.NewClusterUpgradeStateManager(logr.Discard(), config, recorder, upgrade.StateOptions{})
	if err != nil {
		return err
	}
	changed, err := watch(ctx, client, namespace)
	if err != nil {
		return err
	}

	for {
		state, err := manager.BuildState(ctx, namespace, driver)
		if err == nil {
			err = manager.ApplyState(ctx, state, policy)
		}
		var again <-chan time.Time
		if err != nil {
			log.Print(err)
			again = time.After(retry)
		}
		select {
		case <-changed:
		case <-again:
		}
	}
}

// watch returns a channel that holds a value whenever something has changed since it was last read.
func watch(ctx context.Context, client kubernetes.Interface, namespace string) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	wake := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    wake,
		UpdateFunc: func(_, object any) { wake(object) },
		DeleteFunc: wake,
	}

	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
	for _, informer := range []cache.SharedIndexInformer{
		factory.Core().V1().Nodes().Informer(),
		factory.Core().V1().Pods().Informer(),
		factory.Apps().V1().DaemonSets().Informer(),
	} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, err
		}
	}
	factory.Start(ctx.Done())
	return changed, nil
}
