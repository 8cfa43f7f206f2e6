//! Apps made from a list, from folders and from files.

use crate::support::charts::*;
use crate::support::fixtures::*;
use crate::support::shapes::{await_gone, converge};
use crate::support::upstream::manifest;
use crate::support::*;

#[test]
fn a_new_folder_becomes_an_app_and_its_removal_prunes_it() {
    let s = Scenario::new("each-folders");
    let add = |name: &str| s.write(&format!("services/{name}/a.yaml"), manifest("${each.name}", "${each.path}"));
    s.app("base", &[config_map("base", "one")]);
    s.write_spec("svc", "each: {folders: services/*}");
    ["cart", "search"].into_iter().for_each(|name| _ = add(name));
    let (commit, daemon) = (s.commit(), s.daemon());
    assert_eq!(s.await_healthy(&commit).app("svc-cart")["generator"]["name"], "svc");

    add("mail");
    s.remove("services/cart");
    s.await_healthy(&s.commit());
    await_gone(&s, "configmap/cart");
    assert_eq!(s.live_key("mail"), "services/mail");

    // Neither a broken generator nor a restart removes anything.
    s.write_spec("svc", "each: {folder: services/*}");
    s.commit();
    s.await_verdict("svc", "Blocked/InvalidSpec").tells("svc", "apps/svc.yaml:1");
    daemon.stop();
    s.sync().has("svc", "Blocked/InvalidSpec").has("svc-mail", "Healthy");

    s.write_spec("svc", "each: {folders: servces/*}");
    s.commit();
    assert_eq!(s.sync().kept("ConfigMap/each-folders/mail"), Some("NoAppRemains"));
    assert!(s.exists("configmap/mail") && s.exists("configmap/search"));

    // An app that gets a spec of its own keeps its objects.
    let uid = s.uid("configmap/mail");
    s.write_spec("svc", "each: {folders: services/*}");
    s.remove("services/mail");
    s.app("svc-mail", &[config_map("mail", "own")]);
    s.commit();
    assert!(s.sync().all_healthy().app("svc-mail")["generator"].is_null());
    assert_eq!((s.uid("configmap/mail"), s.live_key("mail")), (uid, "own".into()));
}

#[test]
fn past_the_limit_only_the_new_apps_wait() {
    let s = Scenario::new("each-max");
    s.write("apps/item/a.yaml", manifest("${each.name}", "${each.size}"));
    s.write_spec("item", "each: {max: 2, list: [{name: m, size: one}, {name: z, size: one}]}");
    s.commit();
    s.sync().all_healthy();
    s.write_spec("item", "each: {max: 2, list: [{name: a, size: two}, {name: m, size: two}, {name: z, size: two}]}");
    s.commit();
    s.sync_with("--app item").has("item", "Blocked/LimitReached").tells("item", "item-a").has("item-z", "Healthy");
    assert!(s.live_key("z") == "two" && !s.exists("configmap/a"));
}

#[test]
fn generated_apps_share_their_specs_pins_and_take_overrides() {
    let s = Scenario::offline("each-files");
    let charts = demo_repository(&s, &["1.0.0", "1.1.0"]);
    s.write_spec(
        "tenant",
        &format!("each: {{files: tenants/*.yaml}}\n{}", demo_spec(&charts, "${each.chart.version}")),
    );
    s.write("tenants/a.yaml", "chart: {version: 1.0.0}\n");
    s.trueup("lock").ok();
    s.write("tenants/b.yaml", "\u{feff}chart:\r\n  version: 1.0.0\r\n");
    s.write("tenants/c.yaml", "chart: {version: 1.0.0}\n");
    s.write("clusters/prod.yaml", "apps: ['!tenant-c']\noverrides: {tenant-later: {prune: false}}\n");
    assert_eq!(s.rendered_keys(""), ["tenant-a-demo=1.0.0", "tenant-b-demo=1.0.0"]);
    s.write("clusters/prod.yaml", "overrides: {tenant-b: {version: 1.1.0}, tenant: {version: 1.0.0}}\n");
    s.check_fault("tenant-b", "NotPinned");
    s.trueup("lock").ok();
    assert_eq!(s.rendered_keys("--app tenant"), ["tenant-a-demo=1.0.0", "tenant-b-demo=1.1.0", "tenant-c-demo=1.0.0"]);
    s.trueup("update --app tenant-b").ok();
    s.trueup("explain tenant-b").ok().says("clusters/prod.yaml:1");
}

#[test]
fn two_apps_with_one_name_are_a_clear_error() {
    let s = Scenario::offline("each-clash");
    s.write("apps/item/a.yaml", manifest("${each.name}", "one"));
    s.write_spec("item", "each:\n  list:\n  - {name: a}\n  - {name: a}");
    s.check_fault("item", "InvalidSpec").says("apps/item.yaml:3").says("apps/item.yaml:4").says("item-a");
    s.write_spec("item", "each: {list: [{name: a}]}");
    s.app("item-a", &[config_map("own", "one")]);
    s.check_fault("item", "InvalidSpec").says("apps/item-a").says("rename");
}

#[test]
fn diff_prunes_nothing_for_a_generator_that_is_broken() {
    let s = Scenario::offline("each-diff");
    s.copy_example("services");
    s.commit();
    s.remove("services/cart");
    s.trueup("diff --base HEAD").exits(1).says("prune ConfigMap cart/settings");
    s.replace("apps/service.yaml", "services/", "servces/");
    s.trueup("diff --base HEAD").exits(1).says("2 to keep").never_says("to prune");
    s.trueup("check").ok().says("the generator service makes no app");
    s.replace("apps/service.yaml", "folders", "folder");
    s.trueup("diff --base HEAD").exits(1).says("apps/service.yaml:2").never_says("prune");
}

#[test]
fn the_apps_of_a_generator_whose_spec_does_not_parse_stay_and_are_repaired() {
    let s = Scenario::new("each-unparsed");
    let spec = "each: {list: [{name: one}]}\nname: svc-${each.name}\n";
    s.write_spec("svc", spec);
    s.app("svc", &[config_map("settings", "one")]);
    converge(&s);
    s.write_spec("svc", &format!("{spec}x: ["));
    s.commit();
    s.kubectl("delete configmap/settings");
    s.sync().has("svc", "Blocked/InvalidSpec").has("svc-one", "Healthy");
    assert_eq!(s.live_key("settings"), "one");
}
