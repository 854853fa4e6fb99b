"""The methods and attributes of plain data whose nature is known, by name alone.

Plain data is text, bytes, a path, a list, a tuple, a dict, an array, a tensor, a picture, a table, or an open file of
any format. Where two of these types share a name, it stands under the more careful nature.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


LOOKUP = _names("""
    as_posix capitalize casefold count decode dim element_size encode end endswith find findall findtext format
    fullmatch get getbands group groupdict groups index isOpened is_absolute is_contiguous is_floating_point isalnum
    isalpha isdecimal isdigit islower isnumeric isspace isupper item items join joinpath keys ljust lower lstrip match
    ndimension nelement numel relative_to removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip
    search size span split splitlines start startswith strip title to_dict to_list tolist upper values with_name
    with_stem with_suffix zfill
""")

ASKS = _names("absolute exists expanduser is_dir is_file is_symlink resolve")

LISTS = _names("glob iterdir")

READS = _names("open read_bytes read_text")

# What is fixed, and gives a result that is neither the receiver nor a view of it.
FIXED_AND_NEW = _names("""
    argmax argmin argsort astype clamp clone convert copy crop cumsum mean new_full new_ones new_tensor new_zeros
    nonzero read readframes readline readlines repeat rotate std tobytes
""")

FIXED = _names("""
    GetDirection GetOrigin GetSize GetSpacing abs all amax amin angle any apply bfloat16 bool byte ceil chunk clamp_max
    clamp_min clip conj contiguous cos cpu detach diagonal diff div dot double drop dropna enhance eq exp expand
    expand_as fillna filter flatten flip fliplr flipud float floor gather ge get_all_samples get_fdata get_frame_at
    get_frames_at get_frames_in_range get_samples_played_in_range get_zooms getbbox getchannel getcolors getdata getexif
    getextrema getframerate getnchannels getnframes getpalette getparams getpixel getroot getsampwidth getvalue grab gt
    half head histogram index_select int isfinite isin isinf isna isnan isnull iter le load log log10 log1p log2
    logical_and logical_not logical_or long lt masked_fill masked_select matmul max median min mm moveaxis movedim mul
    nan_to_num narrow ne neg norm notna notnull numpy permute point pow prod quantile quantize ravel reciprocal reduce
    relu repeat_interleave reset_index reshape reshape_as resize roll rot90 round rsqrt searchsorted seek setpos short
    sigmoid sign sin softmax sort_values sqrt square squeeze sub sum swapaxes t tail take tanh tell tile to to_numpy
    topk transform transpose tril triu type type_as unbind unflatten unfold unique unsqueeze var view view_as where
""")

CHANGES = _names("""
    add alpha_composite append clear close copy_ draft ellipse extend fill fill_ index_fill_ index_put_ insert line
    partition paste polygon pop popitem put putalpha putdata putpalette putpixel read_direct readinto rectangle release
    remove reverse scatter_ scatter_add_ set setdefault setflags sort thumbnail update write zero_
""")

RANDOM = _names("""
    bernoulli bernoulli_ cauchy_ choice choices effect_spread exponential_ gauss geometric_ get_params integers
    log_normal_ make_params multinomial normal normal_ now permutation rand randint randn random random_ randrange rvs
    sample shuffle standard_normal today uniform uniform_ utcnow
""")

# Where NumPy takes the array to write into, among the positional arguments of a method.
OUT_POSITIONS = {
    **dict.fromkeys(("all", "any", "argmax", "argmin", "dot", "max", "min", "round"), 1),
    **dict.fromkeys(("clip", "cumsum", "mean", "prod", "std", "sum", "take", "var"), 2),
}

SMALL_ATTRIBUTES = _names("""
    channels device dtype frames height itemsize mode name nbytes ndim num_channels num_frames parent parents parts
    sample_rate samplerate shape size stem suffix suffixes width
""")

# What tells a picture that Pillow opened from a plain one with the same pixels, mode, palette and info.
FILE_PICTURE_NAMES = _names("""
    _getexif _getmp app applist bits close custom_mimetype decoderconfig default_image disposal_method draft encoderinfo
    exif_transpose filename format format_description fp get_child_images get_format_mimetype get_photoshop_blocks
    getexif getxmp global_palette huffman_ac huffman_dc icclist is_animated layer layers mpinfo n_frames png
    private_chunks quantization readonly save seek tag tag_v2 tell text thumbnail tile verify
""")
