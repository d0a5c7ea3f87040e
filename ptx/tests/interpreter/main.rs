//! The interpreter, through its public interface.

mod harness;
mod workloads;

#[test]
fn workloads_give_the_right_answers() {
    for (mut call, result, expected) in workloads::workloads(1000, 48) {
        call.run();
        assert_eq!(call.values::<f32>(result), expected, "{}", call.kernel.name());
        assert!(call.memory(result).is_initialised());
    }
}
