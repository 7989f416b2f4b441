//! ggml's storage types.

/// Each type's id, its name, the elements in a block, and the bytes in a block.
const TYPES: &[(u32, &str, u64, u64)] = &[
    (0, "f32", 1, 4),
    (1, "f16", 1, 2),
    (2, "q4_0", 32, 18),
    (3, "q4_1", 32, 20),
    (6, "q5_0", 32, 22),
    (7, "q5_1", 32, 24),
    (8, "q8_0", 32, 34),
    (10, "q2_k", 256, 84),
    (11, "q3_k", 256, 110),
    (12, "q4_k", 256, 144),
    (13, "q5_k", 256, 176),
    (14, "q6_k", 256, 210),
    (16, "iq2_xxs", 256, 66),
    (17, "iq2_xs", 256, 74),
    (18, "iq3_xxs", 256, 98),
    (19, "iq1_s", 256, 50),
    (20, "iq4_nl", 32, 18),
    (21, "iq3_s", 256, 110),
    (22, "iq2_s", 256, 82),
    (23, "iq4_xs", 256, 136),
    (24, "i8", 1, 1),
    (25, "i16", 1, 2),
    (26, "i32", 1, 4),
    (27, "i64", 1, 8),
    (28, "f64", 1, 8),
    (29, "iq1_m", 256, 56),
    (30, "bf16", 1, 2),
    (34, "tq1_0", 256, 54),
    (35, "tq2_0", 256, 66),
    (39, "mxfp4", 32, 17),
    (40, "nvfp4", 64, 36),
    (41, "q1_0", 128, 18),
    (42, "q2_0", 64, 18),
    (43, "f8_e4m3", 1, 1),
];

/// Whether forks have given this id to types of their own.
pub fn is_disputed(id: u32) -> bool {
    id >= 40
}

/// The size of so many elements of the type `id`. `None` for an unknown type.
pub fn bytes_of(id: u32, elements: u64) -> Option<u64> {
    let &(_, _, block, bytes) = TYPES.iter().find(|(known_id, ..)| *known_id == id)?;
    Some((elements / block).saturating_mul(bytes))
}

/// The average size of one element of the type `name`, such as `q8_0`.
pub fn bytes_per_element(name: &str) -> Option<f64> {
    let &(_, _, block, bytes) = TYPES.iter().find(|(_, known_name, ..)| *known_name == name)?;
    Some(bytes as f64 / block as f64)
}
